"""Train the tagger on the matches of a KB's names, in text where many other names are unmarked.

A tagger that fitted those labels exactly would find the KB's names and nothing else. So training is short, the unmarked
pieces that look most like names are left out of the loss, and the threshold is chosen on names that it never saw.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsre_model.devices import choose_device, seeded
from dsre_model.progress import Progress, log
from dsre_model.schema import Name
from dsre_model.tagger.network import OUTSIDE, Tagger
from dsre_model.tagger.windows import Pieces, Window, batches_of, to_pieces, windows_of
from dsre_model.training.trainer import ParameterGroup, Trainer, scheduled_adamw, trainable_parameters

# These were compared on PubMed abstracts with all of their names and with a fifth, and on Wikipedia's introductions.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 2, 100, 900
_PIECES_A_STEP = 768
_ENCODER_RATE, _OWN_RATE = 2e-4, 2e-3
_MASKING_RATE = 0.1  # of the pieces, so that a name is known by its context too
_DOUBTED_SHARE, _STEPS_BEFORE_DOUBT = 0.05, 30  # of a batch's pieces, once the tagger can tell which look like names
_HELD_OUT, _MOST_HELD_OUT = 10, 400  # one passage in so many chooses the threshold
_THRESHOLDS = (0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.003)
_FEWEST_NEW_NAMES, _USUAL_THRESHOLD = 20, 0.03  # with fewer held-out names, no threshold can be chosen
_RECALL_POWER = 6  # so 1% more recall is worth 6% more names


def train_tagger(encoder: Path, texts: Sequence[str], names: Sequence[Sequence[Name]], label: str) -> Tagger:
    """Return a tagger that has learnt from each text's `names`. `label` starts each progress line."""
    types = sorted({name.type for own in names for name in own}, key=str)
    rng = np.random.default_rng(0)
    device = choose_device("auto")
    with seeded(0, device):
        tagger = Tagger(encoder, types, _USUAL_THRESHOLD).to(device)
    tagger.encoder.load_pretrained()
    held_out = range(_HELD_OUT - 1, len(texts), _HELD_OUT)[:_MOST_HELD_OUT]
    pieces = to_pieces(tagger.splitter, texts)
    tags = [_tags(*each, types) for each in zip(pieces, names, strict=True)]
    batches = _batches([window for window in windows_of(pieces) if window.text not in held_out], rng)
    groups = [
        ParameterGroup(trainable_parameters(tagger.encoder), _ENCODER_RATE),
        ParameterGroup([tagger.shapes, *tagger.tags.parameters()], _OWN_RATE),
    ]
    trainer, progress = Trainer(tagger, [scheduled_adamw(groups, len(batches))]), Progress(label, len(batches))
    for batch in batches:
        masked = {window.text: _masked(pieces[window.text], tagger.encoder.mask, rng) for window in batch}
        targets = np.concatenate([tags[window.text][window.first : window.last] for window in batch])
        doubted = _DOUBTED_SHARE if trainer.steps > _STEPS_BEFORE_DOUBT else 0
        trainer.step(_loss(tagger(masked, batch), torch.from_numpy(targets).to(device), doubted))
        progress.advance()
    seen = {_written(texts[at], name) for at, own in enumerate(names) if at not in held_out for name in own}
    tagger.threshold = _best_threshold(tagger, [(texts[at], pieces[at], names[at]) for at in held_out], seen)
    return tagger


def _batches(windows: Sequence[Window], rng: np.random.Generator) -> list[list[Window]]:
    """Return the batches of all the steps, from as many shuffled passes as it takes."""
    batches: list[list[Window]] = []
    steps = _FEWEST_STEPS
    while len(batches) < steps:
        own = list(batches_of([windows[at] for at in rng.permutation(len(windows))], _PIECES_A_STEP))
        batches += [own[at] for at in rng.permutation(len(own))]
        steps = min(max(_PASSES * len(own), _FEWEST_STEPS), _MOST_STEPS)
    return batches[:steps]


def _tags(pieces: Pieces, names: Sequence[Name], types: Sequence[str | None]) -> np.ndarray:
    tags = np.full(len(pieces.ids), OUTSIDE)
    for name in names:
        first, stop = pieces.ends.searchsorted(name.start, "right"), pieces.starts.searchsorted(name.end)
        tags[first:stop] = 2 + 2 * types.index(name.type)
        tags[first:stop][:1] -= 1
    return tags


def _masked(pieces: Pieces, mask: int, rng: np.random.Generator) -> Pieces:
    return pieces._replace(ids=np.where(rng.random(len(pieces.ids)) < _MASKING_RATE, mask, pieces.ids))


def _loss(logits: Tensor, targets: Tensor, doubted_share: float) -> Tensor:
    """Return the mean cross-entropy, without that share of the pieces which are unmarked and have the highest."""
    losses = functional.cross_entropy(logits, targets, reduction="none")
    of_unmarked = losses.detach() * (targets == OUTSIDE)
    return (losses * (of_unmarked <= of_unmarked.quantile(1 - doubted_share))).mean()


def _written(text: str, name: Name) -> str:
    return text[name.start : name.end].lower()


def _best_threshold(tagger: Tagger, passages: Sequence[tuple[str, Pieces, Sequence[Name]]], seen: set[str]) -> float:
    """Return the threshold that does best on the KB's names which are not among those `seen` in training.

    Precision cannot be measured where names are unmarked, but it is proportional to recall over the number of names
    found (Lee and Liu 2003). Recall counts more than precision here, since a name that is missed loses all its facts.
    """
    wanted = {
        (at, *name[:2])
        for at, (text, _, own) in enumerate(passages)
        for name in own
        if _written(text, name) not in seen
    }
    if len(wanted) < _FEWEST_NEW_NAMES:
        return _USUAL_THRESHOLD
    probabilities, merits = tagger.probabilities([pieces for _, pieces, _ in passages]), {}
    for threshold in _THRESHOLDS:
        found = {
            (at, *name[:2])
            for at, (text, pieces, _) in enumerate(passages)
            for name in tagger.names(text, pieces, probabilities[at], threshold)
            if _written(text, name) not in seen
        }
        recall = len(found & wanted) / len(wanted)
        merits[threshold] = recall**_RECALL_POWER / max(len(found), 1), recall
    best = max(merits, key=merits.__getitem__)
    log.info("The tagger finds %.0f%% of %d held-out names that it never saw.", 100 * merits[best][1], len(wanted))
    return best
