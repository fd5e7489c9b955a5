"""Check a device's losses and gradients against plain torch on the CPU, then time it beside a padded torch step.

    python benchmarks/training.py [PREPROCESS_OUTPUT] [--device cuda] [--models rank-cost] [--epochs 2]

PREPROCESS_OUTPUT holds the `bags` folder that `dsre preprocess` prints. Without it, the data is synthetic.
On a GPU it needs only torch and pyarrow, with the checkout on PYTHONPATH.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import generated
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from padded import padded_rate

from dsre_model.devices import plain_torch
from dsre_model.evaluation.metrics import Curve, correct_candidates, facts_of
from dsre_model.features.words import WordFeaturiser, embedding_table
from dsre_model.model import Model
from dsre_model.schema import SPLITS, read_table
from dsre_model.settings import PAPER_PRESETS, PaperSettings

_TOLERANCE = 0.01  # rounding can change which of two nearly equal windows wins


class Data(NamedTuple):
    featuriser: WordFeaturiser
    embeddings: np.ndarray
    train: pa.Table
    val: pa.Table
    test: pa.Table

    @classmethod
    def of(cls, folder: Path | None) -> "Data":
        if folder:
            bags = (read_table(folder / "bags" / f"{split}.parquet") for split in SPLITS)
            return cls(WordFeaturiser.load(folder / "vocabulary.json"), np.load(folder / "embeddings.npy"), *bags)
        featuriser = WordFeaturiser(generated.WORDS, lowercase=True)
        sizes = {"train": (170_000, 52_000), "val": (25_000, 10_000), "test": (38_000, 20_000)}
        bags = (featuriser.bags(generated.mentions(*sizes[split], 37, split)) for split in SPLITS)
        return cls(featuriser, embedding_table(generated.vectors()), *bags)

    def model(self, settings: PaperSettings) -> Model:
        relations = sorted(pc.unique(pc.list_flatten(self.train["relations"])).to_pylist())
        return Model.untrained(self.featuriser, self.embeddings, relations, settings)


def relative_error(data: Data, settings: PaperSettings) -> float:
    """Return the largest relative error of one batch's loss and gradients, against plain torch on the CPU."""

    def loss_and_gradients(device: str) -> list[torch.Tensor]:
        learner = data.model(replace(settings, device=device, dropout=0)).learner
        examples = learner.examples(data.train.take(np.linspace(0, len(data.train) - 1, 160, dtype=int)))
        loss = learner.network.loss(examples.batch(*next(examples.partition(np.arange(160), np.array([0, 160])))))
        return [t.detach().to_dense().cpu() for t in (loss, *torch.autograd.grad(loss, learner.network.parameters()))]

    with plain_torch():
        expected = loss_and_gradients("cpu")
    found = loss_and_gradients(settings.device)
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(found, expected, strict=True))


def timed_auc(model: Model, bags: pa.Table) -> tuple[float, float]:
    """Return the seconds that scoring and computing the AUC take, and the AUC."""
    started, facts = time.perf_counter(), facts_of(bags)
    auc = Curve.of(model.score_bags(bags), correct_candidates(bags, model.relations, facts), len(facts)).auc()
    return time.perf_counter() - started, auc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--models", default=",".join(PAPER_PRESETS))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    data = Data.of(options.folder)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {options.folder or 'synthetic data'}\n")
    print("| Model | Device | Error | Mentions/s | Padded | Ratio | Scoring, s | Test AUC |\n" + "|---" * 8 + "|")
    for name in options.models.split(","):
        settings = replace(PAPER_PRESETS[name], device=options.device, epochs=options.epochs, seed=options.seed)
        if not (error := relative_error(data, settings)) < _TOLERANCE:
            raise SystemExit(f"{name}: the loss or a gradient differs from plain torch on the CPU by {error:.2g}.")
        model = data.model(settings)
        history = model.fit(data.train, data.val)
        ours = sum(epoch.mentions for epoch in history.epochs) / sum(epoch.seconds for epoch in history.epochs)
        scoring, auc = timed_auc(model, data.test)
        padded = padded_rate(model.learner, data.train)
        rates = f"{ours:,.0f} | {padded:,.0f} | {ours / padded:.1f}"
        print(f"| {name} | {model.learner.device} | {error:.0e} | {rates} | {scoring:.2f} | {auc:.3f} |", flush=True)


if __name__ == "__main__":
    main()
