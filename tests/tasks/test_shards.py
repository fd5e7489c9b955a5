import io
import json
import random
import tarfile
from itertools import chain

import polars as pl
import pytest
from stages import configured, stages_in

from dsre.storage.workspace import file_digest, read_json
from dsre.tasks.config.loading import load_config
from dsre.tasks.data.boundaries import in_shards
from dsre_model.errors import DsreError
from dsre_model.schema import read_table


def text(number):
    return f"Voss{number % 7} left Marr{number % 5} on day {number}. " + "It rained. " * 90


def rows(numbers):
    return "".join(json.dumps({"text": text(number)}) + "\n" for number in numbers)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr("dsre.tasks.data.boundaries._SMALLEST_SHARD", 8000)


@pytest.fixture
def run(tmp_path, write):
    """Return the output, with the number of shards that it added to the workspace."""
    write("kb.csv", "".join(f"Voss{n},left,Marr{n % 5}\n" for n in range(7)))

    def run(corpus, **settings):
        stages = stages_in(tmp_path / "workspace")
        config = load_config(configured(tmp_path, data={"kb": "kb.csv", "corpus": corpus}, align=settings))
        before = set(tmp_path.glob("workspace/outputs/find_mentions/*"))
        output = stages.mentions(config)
        return output, len(set(tmp_path.glob("workspace/outputs/find_mentions/*")) - before)

    return run


def sentences(output):
    return set(pl.read_parquet(output.folder / "mentions.parquet")["text"])


def test_a_small_corpus_is_one_shard_that_outlives_new_shares_and_facts(run, write):
    paths = {f"texts/{n}.txt": write(f"texts/{n}.txt", text(n)) for n in range(30)}
    first, shards = run("texts")
    assert (shards, first.cached, run("texts")[0].cached) == (1, False, True)
    digests = {name: file["sha256"] for name, file in first.manifest["inputs"]["corpus"].items()}
    assert digests == {name: file_digest(path) for name, path in paths.items()}

    resplit, shards = run("texts", test_share=0.5, max_na_ratio=1)
    assert (shards, resplit.cached) == (0, False)
    write("kb.csv", "".join(f"Voss{n},left,Marr{n % 5}\n" for n in range(7)) + "Voss1,likes,Marr2\n")
    relabelled, shards = run("texts")
    assert (shards, "likes" in read_json(relabelled.folder / "report.json")["relations"]) == (0, True)
    assert run("texts", never_match=["Voss1"])[1] == 1


def test_a_new_file_in_the_middle_realigns_only_its_neighbours(run, write, small_shards):
    for number in range(0, 120, 2):
        write(f"texts/{number:03}.txt", text(number))
    first, shards = run("texts", max_na_ratio=float("inf"))
    write("texts/051.txt", text(51))
    second, redone = run("texts", max_na_ratio=float("inf"))
    assert 1 <= redone <= 3 < 8 <= shards
    assert sentences(second) - sentences(first) == {"Voss2 left Marr1 on day 51."}


def test_a_large_file_is_cut_and_keeps_its_lines_when_it_grows(run, write, small_shards):
    crowd = json.dumps({"text": "Hm. Voss1, Voss2 and Marr1 met."}) + "\n"
    write("all.jsonl", rows(range(150)))
    shards = run("all.jsonl", max_sentence_entities=2, max_na_ratio=float("inf"))[1]
    path = write("all.jsonl", rows(range(153)) + crowd)
    output, redone = run("all.jsonl", max_sentence_entities=2, max_na_ratio=float("inf"))
    assert 1 <= redone <= 2 < 6 <= shards
    report = read_json(output.folder / "report.json")
    assert (report["read"]["files"], report["read"]["documents"], len(sentences(output))) == (1, 154, 153)
    dropped = report["dropped"]["sentences with more entities than max_sentence_entities"]
    assert dropped["examples"] == ["all.jsonl, line 154, character 4"]
    assert output.manifest["inputs"]["corpus"]["all.jsonl"]["sha256"] == file_digest(path)

    write("all.jsonl", rows(range(150)) + "{broken\n")
    with pytest.raises(DsreError, match=r"all\.jsonl, line 151"):
        run("all.jsonl")


def test_a_large_archive_is_spread_over_shards(run, tmp_path, small_shards):
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        for number in range(60):
            article = f'<nitf><block class="full_text"><p>{text(number)}</p></block></nitf>'.encode()
            member = tarfile.TarInfo(f"{number}.xml")
            member.size = len(article)
            archive.addfile(member, io.BytesIO(article))
    output, shards = run("all.tar", max_na_ratio=float("inf"))
    assert shards > 2
    documents = set(pl.read_parquet(output.folder / "mentions.parquet")["document_id"])
    assert documents == {f"all.tar, {number}.xml" for number in range(60)}


def test_boundaries_among_very_many_small_files_are_coarse_and_stable():
    def shards(names):
        return [tuple(shard) for shard in in_shards(sorted(names), lambda name: (name, 3000))]

    names, rng = [f"articles/{n:06}.txt" for n in range(100_000)], random.Random(0)
    before = shards(names)
    assert list(chain(*before)) == names
    assert min(map(len, before[:-1])) * 3000 >= 4_000_000
    assert 20 < len(before) < 60
    for _ in range(5):
        assert len(set(shards([*names, f"{rng.choice(names)}.new"])) - set(before)) <= 3


def test_one_pair_with_very_many_sentences(tmp_path, write):
    write("a.txt", "".join(f"Li met Chen {n} times.\n\n" for n in range(50_000)))
    data = {"kb": write("kb.csv", "Li,met,Chen"), "corpus": "a.txt", "vectors": write("vectors.txt", "met 1 0\n")}
    config = load_config(configured(tmp_path, data=data, align={"test_share": 1e-6, "val_share": 0}))
    stages = stages_in(tmp_path / "workspace")
    bags = read_table(stages.bags(config, stages.mentions(config)).folder / "bags" / "train.parquet")
    assert [(bag["relations"], len(bag["token_ids"])) for bag in bags.to_pylist()] == [([], 50_000), (["met"], 50_000)]
