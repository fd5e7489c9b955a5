"""Simulate a person who reviews a project's facts, and score the retrained model after each round of verdicts.

    python benchmarks/review.py CONFIG CORPUS_GOLD TEST_CORPUS TEST_GOLD [--random] [--verdicts 50 200 500]

The person accepts the facts of CORPUS_GOLD and rejects all others. The project must have no verdicts yet.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import polars as pl

from dsre.flows import launch
from dsre.flows.servers.review import Reviews
from dsre.storage.readers.gold import read_gold
from dsre.storage.workspace import DEFAULT_WORKSPACE, Workspace
from dsre.tasks.extraction.gold import Gold
from dsre.tasks.extraction.select import DEFAULT_CONFIDENCE
from dsre.tasks.review.order import THRESHOLDS, UNSEEN
from dsre.tasks.review.session import Filters, Review
from dsre.tasks.text.values import ValueReader


def judge(review: Review, gold: Gold, count: int, at_random: bool) -> dict[str, object]:
    """Give so many verdicts, and return the page's estimates of precision beside the true ones."""
    is_true, rng = np.array([match is not None for match in gold.matches(review.facts)]), np.random.default_rng(0)
    is_new, confidences = ~review.facts["in_kb"].to_numpy(), review.facts["confidence"].to_numpy()
    for _ in range(count):
        row = review.view(Filters())["facts"][0]["row"]
        row = int(rng.choice(np.flatnonzero(is_new & (review.states == UNSEEN)))) if at_random else row
        review.record(row, {review.facts["relation"][row]: "accept" if is_true[row] else "reject"})
    cells = {
        (relation, threshold): (estimate, is_true[rows].mean())
        for relation, estimates in review.order.estimates(review.states).items()
        for threshold, estimate, rows in zip(THRESHOLDS, estimates, review.order.samples[relation], strict=True)
        if estimate.judged
    }
    held = sum(bool(estimate.low <= true <= estimate.high) for estimate, true in cells.values())
    estimate, true = cells.get((None, DEFAULT_CONFIDENCE), (None, None))
    return {
        "facts_to_review": int(is_new.sum()),
        "of_which_true": int(is_true[is_new].sum()),
        "lowest_confidence": float(confidences.min()),
        "estimate": estimate and vars(estimate),
        "true_precision": true,
        "intervals_that_hold": f"{held} of {len(cells)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("config", "corpus_gold", "test_corpus", "test_gold"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--random", action="store_true", help="in place of the page's order")
    parser.add_argument("--verdicts", type=int, nargs="+", default=[50, 200, 500])
    asked, given = parser.parse_args(), 0
    for total in (0, *asked.verdicts):
        line: dict[str, object] = {"verdicts": total}
        if total:
            launch.extract(asked.config, out="corpus-facts.parquet")
            review = Reviews(Workspace.open(DEFAULT_WORKSPACE), asked.config).open()
            gold = Gold(read_gold(asked.corpus_gold, "utf-8"), review.context.relations, ValueReader("en"))
            line, given = line | judge(review, gold, total - given, asked.random), total
        launch.run(asked.config, stage="train", models="dsre-doc")
        result = launch.extract(asked.config, asked.test_corpus, out=f"test-{total}.jsonl", min_confidence=0.02)
        facts, gold = pl.read_ndjson(result["output"]), Gold(read_gold(asked.test_gold, "utf-8"), [], ValueReader("en"))
        default = gold.scores(facts.filter(pl.col("confidence") >= DEFAULT_CONFIDENCE))
        print(json.dumps(line | default | {"best_f1": gold.scores(facts)["best_f1"]}), flush=True)


if __name__ == "__main__":
    main()
