"""What align learns of the relations, and how it labels values and new names."""

import polars as pl
import pytest
from people import write_people
from stages import configured, read_inputs, stages_in

from dsre.flows.cli.check import check
from dsre.storage.workspace import read_json
from dsre.tasks.config.loading import load_config
from dsre.tasks.data.relation_types import RelationTypes, Signature
from dsre.tasks.data.signatures import learn_types
from dsre.tasks.data.splits import is_in_train
from dsre_model.errors import DsreError
from dsre_model.schema import FACTS, PAIR

NER = {"ner": "ner", "max_na_ratio": float("inf")}
NO_SPELLINGS = pl.DataFrame(schema={"document": int, "id": str, "type": str})


@pytest.fixture
def data(tmp_path):
    return write_people(tmp_path)


def labelled(mentions, relation):
    return mentions.filter(pl.col("relations").list.contains(relation))


def test_dates_are_found_without_ner_and_are_neither_heads_nor_in_the_graph(tmp_path, data):
    found = read_inputs(tmp_path, data=data)
    dated = labelled(found.mentions, "birth_date")
    assert len(dated) == 180 and dated["tail_id"].str.contains(r"^\d{4}-\d\d-\d\d$").all()
    assert "date" not in found.mentions["head_type"] and "birth_date" not in found.kb["relation"]
    assert found.report["relation_types"] == {
        "birth_date": "human -> date",
        "born_in": "human -> town",
        "spouse": "human <-> human (symmetric)",
    }
    pairs = set(labelled(found.mentions, "spouse").select(PAIR).rows())
    assert pairs == {pair[::-1] for pair in pairs} and len(pairs) > 100


@pytest.mark.parametrize("spelling", ["%d %B %Y", "%Y-%m-%d 00:00:00", "%d.%m.%Y", "%d/%m/%Y"])
def test_the_kbs_dates_may_be_spelt_otherwise(tmp_path, data, spelling):
    expected = read_inputs(tmp_path, data=data).mentions
    kb = pl.read_csv(tmp_path / "kb.tsv", separator="\t")
    days = pl.col("tail").str.to_date("%Y-%m-%d", strict=False).dt.strftime(spelling)
    kb.with_columns(tail=pl.coalesce(days, "tail")).write_csv(tmp_path / "kb.tsv", separator="\t")
    if "/" in spelling:
        with pytest.raises(DsreError, match=r"(?s)could be more than one day.*date_format"):
            read_inputs(tmp_path, data=data)
        data |= {"date_format": spelling}
    assert read_inputs(tmp_path, data=data).mentions.equals(expected)


def test_a_year_is_not_the_entity_whose_id_is_that_number(tmp_path, write):
    write("entities.tsv", "id\tname\ttype\n1961\tMira Voss\tperson\n2\tOtto Marr\tperson\n3\t1961\tyear\n")
    write("kb.tsv", "head\trelation\ttail\n2\tborn\t3\n2\tknows\t1961\n")
    write("a.txt", "Otto Marr, born in 1961, knows Mira Voss.")
    mentions = read_inputs(tmp_path, data={"kb": "kb.tsv", "entities": "entities.tsv", "corpus": "a.txt"}).mentions
    assert dict(mentions.filter(head_id="2").select("tail_id", "relations").rows()) == {
        "1961": ["knows"],
        "value:1961": ["born"],
    }


def test_a_new_names_pairs_are_unknown_and_never_judged(tmp_path, data):
    mentions = read_inputs(tmp_path, data=data, align=NER).mentions
    new = mentions.filter(pl.col("head_id").str.starts_with("new:"))
    assert len(new) > 300 and set(new["split"]) == {"train"} and new["relations"].is_null().all()
    assert len(labelled(mentions, "born_in")) == 180  # each by a surname alone


def test_no_held_out_fact_changes_what_is_trained_on(tmp_path, data, write):
    with (tmp_path / "entities.tsv").open("a") as file:
        file.write("Twin\tTarnow\ttown\n")

    def trained_on():
        output = (
            stages_in(tmp_path / "workspace").mentions(load_config(configured(tmp_path, data=data, align=NER))).folder
        )
        mentions, names = (pl.read_parquet(output / f"{name}.parquet") for name in ("mentions", "names"))
        train = mentions.filter(split="train").rows(), names.filter(pl.col("type") != "date").rows()
        return (*train, read_json(output / "relation_types.json")), mentions

    before, mentions = trained_on()
    kb = pl.read_csv(tmp_path / "kb.tsv", separator="\t", new_columns=FACTS.names)
    heads = kb["head_id"].unique().sort().to_frame()
    invented = pl.concat(
        [
            mentions.filter(
                ~pl.col("head_id").str.starts_with("new:"), ~pl.col("tail_id").str.starts_with("new:")
            ).select(PAIR),
            *(heads.with_columns(tail_id=pl.lit(tail)) for tail in ("Twin", "1950")),
        ]
    ).with_columns(relation=pl.lit("spouse"))
    changed = pl.concat([kb.filter(is_in_train(0.3)), invented.filter(~is_in_train(0.3)).select(FACTS.names)])
    changed.write_csv(tmp_path / "kb.tsv", separator="\t")
    after, others = trained_on()
    assert after == before and not others.equals(mentions)


def test_the_config_overrides_what_is_learnt_and_check_shows_it(tmp_path, data):
    relation = {"Spouse": {"symmetric": False}, "born_in": {"tail": ["town", "human"]}}
    text = check(configured(tmp_path, data=data, relation=relation), workspace=tmp_path / "workspace").text
    assert "spouse: human -> human\n" in text and "born_in: human -> town or human\n" in text
    assert 'set ner = "en_core_web_sm" under [align]' in text


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"relation": {"born": {}}}, "(?s)no relation of the KB.*born_in"),
        ({"relation": {"born_in": {"tail": "place"}}}, "(?s)'place', which no entity has.*town"),
        ({"relation": {"born_in": {"head": "date"}}}, "only ever a tail"),
        ({"align": {"ner": "de_core_news_lg"}}, "python -m spacy download de_core_news_lg"),
        ({"align": {"ner": ["ner", "other"]}}, "one spaCy pipeline at most"),
        ({"align": {"ner_encoder": "bert"}}, "no effect without"),
    ],
)
def test_a_mistake_is_named(tmp_path, data, sections, message):
    with pytest.raises(DsreError, match=message):
        read_inputs(tmp_path, data=data, **sections)


def signature(types, relation="r", mutual=0):
    """Learn from a fact for each of these tails' types, and the reverses of the first few."""
    entities = pl.DataFrame({"id": [*map(str, range(len(types))), "h"], "type": [*types, "a"]})
    rows = [("h", relation, str(at)) for at in range(len(types))]
    seeds = pl.DataFrame(rows + [row[::-1] for row in rows[:mutual]], FACTS.names, orient="row")
    return learn_types(seeds, entities, NO_SPELLINGS).signatures[relation]


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (["date"] * 30 + ["place"], ["date"]),
        (["b"] * 5 + ["c"] * 8, ["c", "b"]),
        (["poet", "actor", "judge", "actor"], ["any"]),
        ([None] * 3, ["any"]),
    ],
)
def test_a_relation_has_its_seeds_usual_types(types, expected):
    assert signature(types).tail == expected


def test_symmetry_shows_in_the_facts_or_in_the_name():
    assert signature(["a"] * 10, mutual=6).symmetric and not signature(["a"] * 10, mutual=2).symmetric
    assert signature(["a"] * 10, "/people/isMarriedTo").symmetric and not signature(["b"] * 10, "spouse").symmetric


@pytest.mark.parametrize(
    ("relation", "tail", "guess", "expected"),
    [
        ("birth_date", "1961", "date", (True, "date")),
        ("birth_date", "new:tarnow", None, (False, None)),
        ("born_in", "1961", "date", (False, "date")),
        ("born_in", "new:tarnow", "location", (True, "town")),
        ("born_in", "new:tarnow", "person", (False, "person")),
        ("born_in", "Q1", "location", (False, "human")),
        ("born_in", "Q2", "person", (True, "town")),
    ],
)
def test_the_kbs_type_is_sure_and_ners_may_be_a_usual_mistake(relation, tail, guess, expected):
    types = RelationTypes(
        {"birth_date": Signature(tail=["date"]), "born_in": Signature(tail=["town"])}, {"town": ["location"]}
    )
    row = {"head_id": "Q1", "relation": relation, "tail_id": tail, "head_type": None, "tail_type": guess}
    checked = types.checked(
        pl.DataFrame([row], dict.fromkeys(row, str)), pl.DataFrame({"id": ["Q1", "Q2"], "type": ["human", "town"]})
    )
    assert checked.select("fits", "tail_type").row(0) == expected
