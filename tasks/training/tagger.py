"""Train the tagger that `ner = "learn"` asks for."""

from pathlib import Path

from dsre.storage.workspace import read_json
from dsre.tasks.stage import stage
from dsre_model.progress import current_work
from dsre_model.schema import Name


@stage()
def learn_tagger(output: Path, *, passages: Path, encoder: Path) -> None:
    """Train a tagger for the KB's types. `passages` is from sample_names, and `encoder` from fetch_transformer."""
    from dsre_model.tagger.training import train_tagger  # it imports torch

    rows = read_json(passages)
    names = [[Name(*name) for name in row["names"]] for row in rows]
    train_tagger(encoder, [row["text"] for row in rows], names, current_work()).save(output)
