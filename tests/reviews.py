"""An extraction that no model made, for the tests of a review."""

import json
import random

import polars as pl
import pyarrow as pa

from dsre.flows.servers.review import Reviews
from dsre.storage.exports.tables import write_parquet
from dsre.storage.history import Extraction, facts_folder
from dsre.storage.journal import journalled
from dsre.storage.workspace import Workspace
from dsre.tasks.review.saved import ReviewContext
from dsre_model.schema import EXTRACTED

RELATIONS = ["birth_date", "born_in", "lives_in", "spouse"]
BEFORE, AFTER = "It was a cold year.\n\n", " Nobody wrote of it."


def fact(head, relation, tail, confidence=0.5, **changes):
    """Return a row of an output, whose sentence stands between BEFORE and AFTER in a document of its own."""
    text = f"{head} is linked to {tail}."
    offsets = {"head_char_start": 0, "head_char_end": len(head), "tail_char_start": len(text) - len(tail) - 1}
    sentence = {"document_id": f"about {head}", "text": text, "text_start": len(BEFORE), "tail_char_end": len(text) - 1}
    names = {"head_id": f"new:{head.lower()}", "head_name": head, "tail_id": f"new:{tail.lower()}", "tail_name": tail}
    rest = {"relation": relation, "confidence": confidence, "score": confidence, "in_kb": False, "sentences": 1}
    return names | rest | {"evidence": [sentence | offsets | {"weight": 1.0}], "head_type": "person"} | changes


def table(facts):
    return pl.DataFrame(pa.Table.from_pylist(facts, EXTRACTED))


def many_facts(count, seed=0):
    rng = random.Random(seed)
    return [fact(f"Mira {n}", rng.choice(RELATIONS[1:]), f"Town {n % 50}", rng.uniform(0.05, 1)) for n in range(count)]


def extracted(folder, facts, config='[data]\ndecisions = "decisions.csv"\n'):
    """Put an extraction of these facts into the folder's workspace, and return what opens its review."""
    (path := folder / "dsre.toml").write_text(config)
    sentences = (each for row in facts for each in row["evidence"])
    rows = ({"id": each["document_id"], "text": BEFORE + each["text"] + AFTER} for each in sentences)
    (folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    workspace = Workspace.open(folder / "dsre-workspace")
    with journalled(workspace, "extract", path) as (journal, _):
        ReviewContext(RELATIONS, ["spouse"], {"corpus.jsonl": "corpus.jsonl"}).save(table([]), journal)
        write_parquet(table(facts), facts_folder(workspace) / f"{journal.id}.parquet")
        Extraction(f"{journal.id}.parquet", len(facts), False, "facts.parquet").note(journal)
    return Reviews(workspace, path)
