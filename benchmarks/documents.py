"""Check dsre-doc's scores on a device against float32 on the CPU, then time it beside its encoder's plain forward pass.

    python benchmarks/documents.py [--device cuda] [--transformer NAME_OR_FOLDER] [--steps 60]

The documents are synthetic. On a GPU it needs only torch, pyarrow and transformers, with the checkout on PYTHONPATH.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from dsre_model.document.labelled import Labelled
from dsre_model.encoders.transformer import pretrained
from dsre_model.features.words import PieceFeaturiser
from dsre_model.model import Model
from dsre_model.schema import BAGS
from dsre_model.settings import DocumentSettings

_WORDS = ["the", "of", "was", "in", "a", "river", "company", "founded", "later", "married", "near", "city"]
_RELATIONS = [f"relation {number}" for number in range(8)]


def generated_documents(count: int) -> pa.Table:
    """Return documents of 4 to 15 sentences, each of which names two of the document's twelve entities."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        text, starts, spans = "", [], []
        for _ in range(rng.integers(4, 16)):
            starts.append(len(text))
            for entity in rng.choice(12, 2, replace=False):
                spans.append({"start": len(text), "end": len(text) + 4, "id": f"{number}:{entity}", "type": "person"})
                text += f"Mira {' '.join(rng.choice(_WORDS, 12))} "
        rows.append({"title": None, "text": text, "sentence_starts": starts, "spans": spans})
    return pa.Table.from_pylist(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--transformer", default=DocumentSettings.transformer)
    parser.add_argument("--steps", type=int, default=60)
    asked = parser.parse_args()
    budget = {"min_steps": asked.steps, "max_steps": asked.steps, "epochs": 2}
    settings = DocumentSettings(transformer=asked.transformer, device=asked.device, **budget)
    tokenizer = pretrained("AutoTokenizer", asked.transformer)
    featuriser = PieceFeaturiser([], False, tokenizer.backend_tokenizer.to_str())
    model, reference = (
        Model.untrained(featuriser, np.zeros((2, 1), np.float32), _RELATIONS, each)
        for each in (settings, replace(settings, device="cpu", bfloat16=False))
    )
    device = model.learner.device
    documents = generated_documents(4000 if device.type == "cuda" else 100)
    passages = model.passages(documents)
    pieces = sum(len(passage.ids) for passage in passages.passages)

    labels = np.random.default_rng(0).random((len(passages.pairs), len(_RELATIONS))) < 0.005
    groups = [[at] for at in range(len(passages.passages))]
    train = Labelled(passages, labels, np.ones(labels.shape, np.float32), groups)
    last = model.fit(BAGS.empty_table(), documents=(train, replace(train, weights=train.weights * 0))).epochs[-1]
    print(f"Training on {device}: {last.mentions / last.seconds * pieces / len(groups):,.0f} pieces/s")

    reference.learner.load_state(model.learner.state())
    few = model.passages(documents.slice(0, 8))
    error = np.abs(model.learner.score_pairs(few) - reference.learner.score_pairs(few)).max()
    print(f"The largest difference from float32 on the CPU is {error:.4f}, in logits")

    started = time.perf_counter()
    model.learner.score_pairs(model.passages(documents))
    own = time.perf_counter() - started
    encoder, started = pretrained("AutoModel", asked.transformer).to(device), time.perf_counter()
    with torch.no_grad():
        for part in documents.to_batches(32):
            encoder(**tokenizer(part["text"].to_pylist(), padding=True, return_tensors="pt").to(device))[0][0, 0].cpu()
    plain = time.perf_counter() - started
    print(f"Scoring: {pieces / own:,.0f} pieces/s, which is {plain / own:.2f} times the plain pass in batches of 32")


if __name__ == "__main__":
    main()
