"""Show class ties: which relations label the same pairs, and how alike a network has made their embeddings."""

from pathlib import Path

import numpy as np
from safetensors import safe_open

from dsre.storage.workspace import read_json, write_json
from dsre.tasks.report.figures import new_figure, save
from dsre.tasks.stage import stage
from dsre_model.evaluation.metrics import correct_candidates, facts_of
from dsre_model.schema import read_table

_MOST_SHOWN = 30  # relations, those with the most facts
_LONGEST_NAME = 45  # characters, counted from the end of a relation's name
_TIED = 0.1  # two relations are tied if this share of either's pairs has the other too


@stage("ties")
def plot_ties(output: Path, *, model: Path, train_bags: Path, title: str) -> None:
    """Draw how often relations share training pairs, beside how alike the model has made their embeddings."""
    relations = read_json(model / "model.json")["relations"]
    bags = read_table(train_bags, ["head_id", "tail_id", "relations"])
    labels = correct_candidates(bags, relations, facts_of(bags))
    kept = np.sort(np.argsort(-labels.sum(axis=0), kind="stable")[: min(_MOST_SHOWN, labels.any(axis=0).sum())])
    labels, names = labels[labels.any(axis=1)][:, kept].astype(np.float64), [relations[column] for column in kept]
    shares = labels.T @ labels / labels.sum(axis=0)[:, None]
    with safe_open(model / "weights.safetensors", "np") as weights:
        embeddings = weights.get_tensor("relations")[1:][kept]
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    cosines, others = embeddings @ embeddings.T, ~np.eye(len(kept), dtype=bool)

    tied = np.maximum(shares, shares.T) >= _TIED
    groups = {"mean_cosine_of_tied": cosines[others & tied], "mean_cosine_of_untied": cosines[others & ~tied]}
    means = {name: float(group.mean()) if group.size else None for name, group in groups.items()}
    write_json(
        output / "ties.json", means | {"relations": names, "shares": shares.tolist(), "cosines": cosines.tolist()}
    )
    _draw(output, title, names, np.where(others, shares, np.nan), np.where(others, cosines, np.nan))


def _draw(output: Path, title: str, names: list[str], shares: np.ndarray, cosines: np.ndarray) -> None:
    figure = new_figure(13, 6)
    figure.suptitle(title, parse_math=False)
    left, right = figure.subplots(1, 2)
    reach = max(np.abs(np.nan_to_num(cosines)).max(), 0.01)
    figure.colorbar(left.imshow(shares, cmap="Blues", vmin=0, vmax=1), shrink=0.6)
    figure.colorbar(right.imshow(cosines, cmap="RdBu", vmin=-reach, vmax=reach), shrink=0.6)
    left.set_title("Share of the row's training pairs that have the column too", fontsize=10)
    right.set_title("Cosine of the learnt embeddings", fontsize=10)
    numbers = [str(number) for number in range(1, len(names) + 1)]
    titles = [f"{name[-_LONGEST_NAME:]}  {number}" for name, number in zip(names, numbers, strict=True)]
    for axes, rows in ((left, titles), (right, numbers)):
        axes.set_xticks(range(len(names)), numbers, fontsize=7)
        axes.set_yticks(range(len(names)), rows, fontsize=7, parse_math=False)
    save(figure, output, "ties")
