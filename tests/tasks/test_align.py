import json
import random
from datetime import date

import polars as pl
import pytest
from stages import read_inputs

from dsre.storage.demo import write_demo
from dsre.storage.workspace import folder_digests
from dsre.tasks.data.splits import pair_draws
from dsre_model.errors import DsreError


@pytest.fixture
def run(tmp_path):
    def run(kb, *corpus, entities=None, encodings=None, language=None, **settings):
        data = {"kb": kb, "entities": entities, "corpus": corpus, "encoding": encodings, "language": language}
        return read_inputs(tmp_path, data=data, align=settings)

    return run


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, scale=0.1)
    return folder


@pytest.fixture
def run_demo(run, demo):
    return lambda *corpus, **settings: run(
        demo / "triples.tsv", *corpus or [demo / "articles.jsonl"], entities=demo / "entities.tsv", **settings
    )


def unordered_pairs(table):
    return {frozenset(pair) for pair in table.select("head_id", "tail_id").rows()}


def test_both_directions_from_the_closest_occurrences(run, write):
    text = "Nothing here.\n\nIt rained. Chen went far away with Li, and Chen left. Chen is Chen."
    aligned = run(write("kb.csv", "Li,met,Chen\nLi,likes,Chen\n"), write("a.txt", text))
    backward, forward = aligned.mentions.to_dicts()
    assert (backward["head_id"], backward["relations"], forward["relations"]) == ("Chen", [], ["likes", "met"])
    assert [forward[name] for name in ("head_start", "head_end", "tail_start", "tail_end")] == [5, 6, 8, 9]
    assert text[forward["text_start"] + forward["tail_char_start"] :].startswith("Chen left")
    assert (forward["document_id"].rpartition("/")[2], forward["split"]) == ("a.txt", backward["split"])
    assert aligned.report["most_matched_names"] == {"Chen": 2, "Li": 1}
    assert aligned.report["read"]["sentences_with_a_pair"] == 1


def test_everything_dropped_is_counted(run, write):
    entities = write("entities.csv", "id,name\n1,Li\n2,Chen\n3,Marr\n4,Marr\n5,Voss\n")
    text = f"Li met Chen. Li met Chen. Li met Marr. Li, Chen and Voss met. Li {'really ' * 20}met Chen.\n\nNobody."
    kb = write("kb.csv", "1,met,2\n1,met,9\n1,is,1\n")
    corpus = write("a.txt", text), write("b.jsonl", '{"text": null}')
    aligned = run(kb, *corpus, entities=entities, max_sentence_tokens=20, max_sentence_entities=2)
    assert {reason: drop["count"] for reason, drop in aligned.report["dropped"].items()} == {
        "facts whose head or tail has no name": 1,
        "facts that relate an entity to itself": 1,
        "documents with no text": 1,
        "paragraphs without two names in a sentence": 1,
        "matches of a name that several entities share": 1,
        "tokenised sentences without two entities": 1,
        "sentences with more entities than max_sentence_entities": 1,
        "sentences longer than max_sentence_tokens": 1,
        "mentions that repeat a sentence and pair (merged, with their labels)": 2,
    }
    assert aligned.report["most_matched_shared_names"] == {"Marr": 1}
    assert [aligned.report["relations"][name]["test_mentions"] for name in ("NA", "met")] == [1, 1]


def test_each_input_has_its_own_encoding(run, write):
    kb, corpus = write("kb.csv", "Zoë,met,Li".encode("cp1252")), write("a.txt", "Zoë met Li.")
    assert run(kb, corpus, encodings={"kb": "cp1252"}).mentions["head_id"].to_list() == ["Li", "Zoë"]


def test_a_line_may_be_a_paragraph(run, write):
    kb, corpus = write("kb.csv", "Li,met,Chen\nOtto,met,Voss"), write("a.txt", "Li met Chen\nOtto met Voss")
    assert (len(run(kb, corpus).report["most_matched_names"]), run(kb, corpus).report["read"]["paragraphs"]) == (4, 1)
    assert set(run(kb, corpus, paragraph_per_line=True).mentions["text"]) == {"Li met Chen", "Otto met Voss"}


def test_held_out_pairs_reach_neither_train_nor_its_kb(run_demo):
    aligned = run_demo()
    train, val, test = (unordered_pairs(aligned.mentions.filter(split=split)) for split in ("train", "val", "test"))
    assert len(train) > len(test) > len(val) > 0
    assert not (train & val or train & test or val & test)
    assert unordered_pairs(aligned.kb) & train
    assert not unordered_pairs(aligned.kb) & (val | test)
    assert unordered_pairs(aligned.test_facts) < test


def test_the_split_hash_never_changes():
    pairs = pl.DataFrame({"head_id": ["a", "b", "a"], "tail_id": ["b", "a", "c"]})
    assert pair_draws(pairs).to_list() == pytest.approx([0.776163, 0.776163, 0.742412], abs=1e-6)


def test_only_trains_na_pairs_are_thinned(run_demo):
    whole, thinned = run_demo(max_na_ratio=float("inf")), run_demo(max_na_ratio=1)
    counts = thinned.report["splits"]["train"]
    assert whole.report["splits"]["train"]["na_pairs"] > counts["na_pairs"]
    assert counts["na_pairs"] - counts["pairs"] / 2 in (0, 0.5)  # a pair stays with its reverse
    untouched = (pl.col("split") != "train") | (pl.col("relations").list.len() > 0)
    assert thinned.mentions.filter(untouched).equals(whole.mentions.filter(untouched))


def test_a_split_date_parts_test_from_train(run_demo):
    dated = run_demo(split_date="2007-01-01").mentions
    assert (
        dated.filter(split="test")["date"].min()
        >= date(2007, 1, 1)
        > dated.filter(pl.col("split") != "test")["date"].max()
    )
    assert unordered_pairs(dated.filter(split="test")) < unordered_pairs(run_demo().mentions.filter(split="test"))


@pytest.mark.parametrize("seed", range(3))
def test_row_order_file_splitting_and_chunk_sizes_change_nothing(run, run_demo, demo, write, monkeypatch, seed):
    rng, expected = random.Random(seed), run_demo(max_na_ratio=2)

    def shuffled(name, skip):
        lines = (demo / name).read_text().splitlines()
        return lines[:skip] + rng.sample(lines[skip:], len(lines) - skip)

    lines, cut = shuffled("articles.jsonl", 0), rng.randrange(1, 200)
    parts = write("a.jsonl", "\n".join(lines[:cut])), write("b.jsonl.gz", "\n".join(lines[cut:]))
    kb, entities = (write(name, "\n".join(shuffled(name, 1))) for name in ("triples.tsv", "entities.tsv"))
    monkeypatch.setattr("dsre.tasks.data.spill._ROWS_PER_CHUNK", rng.randrange(200, 900))
    monkeypatch.setattr("dsre.tasks.data.align._ROWS_AT_ONCE", rng.randrange(900, 2000))
    monkeypatch.setattr("dsre.tasks.text.reader._MENTIONS_AT_ONCE", rng.randrange(300, 900))
    monkeypatch.setattr("dsre.tasks.data.boundaries._SMALLEST_SHARD", rng.randrange(10_000, 40_000))
    found = run(kb, *parts, entities=entities, max_na_ratio=2)
    assert all(getattr(found, name).equals(getattr(expected, name)) for name in ("mentions", "kb", "test_facts"))
    assert all(found.report[name] == expected.report[name] for name in ("splits", "relations", "overlap"))


@pytest.mark.parametrize("seed", range(5))
def test_spans_cover_their_names_and_splits_share_no_pair(run, write, seed):
    rng = random.Random(seed)
    names = [f"{first} {last}" for first in ("Zoë", "St.", "O'Dell", "Li") for last in ("K", "Marr", "007", "Bay II")]
    kb = write("kb.tsv", "".join("{}\tr\t{}\n".format(*rng.sample(names, 2)) for _ in range(60)))
    gaps = [" met ", ",  ", " and\r\n", ". ", " (", ")\n\n", "\u00a0"]
    texts = ["".join(rng.choice(names) + rng.choice(gaps) for _ in range(8)) for _ in range(60)]
    rows = [json.dumps({"id": n, "text": text, "date": f"200{5 + n % 3}-03-04"}) for n, text in enumerate(texts)]
    split_date = rng.choice([None, "2007-01-01"])
    mentions = run(kb, write("a.jsonl", "\n".join(rows)), split_date=split_date, val_share=0.2).mentions
    for row in mentions.to_dicts():
        for side in ("head", "tail"):
            start, end = (row["text_start"] + row[f"{side}_char_{edge}"] for edge in ("start", "end"))
            assert texts[int(row["document_id"])][start:end] == row[f"{side}_name"]
            assert "".join(row["tokens"][row[f"{side}_start"] : row[f"{side}_end"]]) == row[f"{side}_name"].replace(
                " ", ""
            )
    pairs = [unordered_pairs(part) for part in mentions.partition_by("split")]
    assert len(pairs) == 3
    assert sum(map(len, pairs)) == len(unordered_pairs(mentions))


def test_names_never_to_match_and_the_best_known_candidate(run, write):
    entities = write("entities.csv", "id,name\n1,Li\n2,Marr\n3,Marr\n4,May\n5,Otto\n6,Otto\n")
    kb, corpus = write("kb.csv", "1,r,2\n5,r,2\n3,r,6\n4,r,1\n"), write("a.txt", "In May, Li met Otto in Marr.")
    assert set(run(kb, corpus, entities=entities).mentions["head_id"]) == {"1", "4"}
    aligned = run(kb, corpus, entities=entities, never_match=["MAY"], shared_names="best-known")
    assert set(aligned.mentions["head_id"]) == {"1", "2"}
    assert aligned.report["most_matched_shared_names"] == {"Otto": 1}


def test_dropped_sentences_have_their_file_and_line(run, write):
    many = "Li, Chen and Voss met."
    corpus = [
        write("a.txt", f"Li met Chen.\n\nIt rained.\n{many}"),
        write("b.csv", f'id,text\n7,"Hm. {many}"'),
        write("c", f'<doc id="1">\nTitle\n{many}\n</doc>'),
    ]
    dropped = run(write("kb.csv", "Li,met,Chen\nVoss,met,Li"), *corpus, max_sentence_entities=2).report["dropped"]
    places = dropped["sentences with more entities than max_sentence_entities"]["examples"]
    assert [place.rpartition("/")[2] for place in places] == [
        "a.txt, line 4",
        "b.csv, line 2, character 4",
        "c, line 3",
    ]


@pytest.mark.parametrize(
    ("language", "head", "tail", "text"),
    [
        ("zh", "李明", "北京", "李明出生在北京。他很好。"),
        ("ru", "Мира Восс", "Тарнов", "МИРА ВОСС любит Тарнов."),
        ("ar", "ميرا", "تونس", "ولدت ميرا في تونس."),
        ("hi", "मीरा", "दिल्ली", "मीरा दिल्ली में रहती है।"),
        ("fr", "Émile", "Orléans", "Émile vient d'Orléans."),
        ("tr", "Işık", "İzmir", "Işık, İzmir kentinde doğdu."),
    ],
)
def test_other_languages(run, write, language, head, tail, text):
    aligned = run(write("kb.csv", f"{head},r,{tail}"), write("a.txt", text), language=language)
    assert aligned.mentions.filter(pl.col("relations").list.len() > 0).select("head_id", "tail_id").rows() == [
        (head, tail)
    ]


def test_a_document_beyond_spacys_max_length(run, write):
    text = "It rained all evening. " * 50_000 + "Li met Chen. " + "?!" * 20_000
    (start,) = set(run(write("kb.csv", "Li,met,Chen"), write("a.txt", text)).mentions["text_start"])
    assert text[start:].startswith("Li met Chen.")


def test_the_demo_is_seeded_and_has_the_troubles_of_real_data(run_demo, demo, tmp_path_factory):
    again = tmp_path_factory.mktemp("again")
    write_demo(again, scale=0.1)
    assert folder_digests(again) == folder_digests(demo)
    aligned = run_demo()
    assert aligned.report["splits"]["test"]["na_pairs"] > 0.7 * aligned.report["splits"]["test"]["pairs"]
    assert aligned.mentions["relations"].list.len().max() > 1
    born = aligned.mentions.filter(pl.col("relations").list.contains("born_in"))
    assert born["text"].str.contains("visited").any()


@pytest.mark.parametrize(
    ("kb", "entities", "settings", "message"),
    [
        ("Q1,r,Q2", None, {}, "(?s)No fact.*'Q1'.*`entities`"),
        ("Li,r,Chen", "id,name\nQ1,Li\n", {}, "must be ids from the table"),
        ("Li,r,Chen", None, {"split_date": "2007-01-01"}, "no document has a date"),
    ],
)
def test_a_kb_that_matches_nothing_is_explained(run, write, kb, entities, settings, message):
    corpus = write("a.jsonl", json.dumps({"text": "Li met Chen."}))
    with pytest.raises(DsreError, match=message):
        run(write("kb.csv", kb), corpus, entities=entities and write("entities.csv", entities), **settings)
