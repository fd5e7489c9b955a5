"""Evaluate one of dsre's models on the test split."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from dsre.storage.workspace import write_json
from dsre.tasks.evaluation.held_out import SAMPLE_SIZES, HeldOut, has_several_mentions
from dsre.tasks.extraction.evidence import Bags
from dsre.tasks.stage import stage
from dsre_model.features.bags import draw_mentions
from dsre_model.model import Model
from dsre_model.schema import PAIR, PREDICTIONS, read_table, write_table

_EXAMPLES, _SENTENCES_SHOWN = 100, 5
_SAMPLE_SEED = 0  # not the model's, so that all models are given the same sentences


@stage()
def evaluate(
    output: Path,
    *,
    model: Path,
    mentions: Path,
    test_bags: Path,
    test_facts: Path,
    train_mentions: Mapping[str, int],
    device: str,
    documents: Path | None = None,
) -> None:
    """Score the test pairs with a model, and measure how well it ranks the held-out facts.

    `train_mentions` has each relation's count, which tells the rare ones. Any code in `model` is trusted, since the
    config named it. With test's `documents`, the model reads those in place of the bags' sentences.
    """
    loaded, bags = Model.load(model, device, trust_code=True), read_table(test_bags)
    scores = loaded.score_documents(read_table(documents), bags) if documents else loaded.score_bags(bags)
    write_table(loaded.predictions(bags, scores), PREDICTIONS, output / "predictions.parquet")
    multi_sentence = bags.filter(has_several_mentions(bags) & (not documents))
    samples = {
        name: draw_mentions(multi_sentence, n, np.random.default_rng(_SAMPLE_SEED)) for name, n in SAMPLE_SIZES.items()
    }
    sampled = {name: loaded.score_bags(sample) for name, sample in samples.items() if len(sample)}
    # These are measured against the KB, so they are not raised for what it lacks.
    confidences = None
    if loaded.calibration and not loaded.calibration.verdicts:
        confidences = replace(loaded, calibration=replace(loaded.calibration, coverage=1)).confidences(scores)
    held_out = HeldOut(bags, read_table(test_facts), loaded.relations, train_mentions)
    held_out.write_metrics(scores, sampled, output, confidences)
    write_json(output / "examples.json", _examples(loaded, mentions, held_out, scores))


def _examples(model: Model, mentions: Path, held_out: HeldOut, scores: np.ndarray) -> list[dict[str, object]]:
    """Return the highest-ranked correct and wrong candidates, with their sentences."""
    correct = held_out.correct.ravel()
    order = np.argsort(-scores.ravel(), kind="stable")
    ranks = np.sort(np.concatenate([np.flatnonzero(correct[order] == right)[:_EXAMPLES] for right in (True, False)]))
    rows, columns = np.divmod(order[ranks], len(model.relations))
    kept, bag_rows = np.unique(rows, return_inverse=True)
    pairs = pl.LazyFrame(held_out.bags.select(PAIR).take(kept))
    test = (
        pl.scan_parquet(mentions, glob=False)
        .filter(split="test")
        .join(pairs, on=PAIR, how="semi", maintain_order="left")
    )
    bags = Bags(model, test.collect().sort(PAIR, maintain_order=True))
    facts = bags.facts(scores[kept], bag_rows, columns, _SENTENCES_SHOWN).with_columns(
        rank=ranks + 1, correct=correct[order[ranks]], labels=pl.Series(held_out.bags["relations"].take(rows))
    )
    return facts.with_columns(pl.col("evidence").list.eval(pl.element().struct.with_fields(date=None))).to_dicts()
