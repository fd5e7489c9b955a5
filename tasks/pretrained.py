"""Pretrained: a transformer from Hugging Face or from a folder, fetched once for all the trainings that use it."""

from pathlib import Path

from dsre_model.encoders import transformer


def pretrained(*, source: str | Path, output: Path) -> None:
    for kind in ("AutoTokenizer", "AutoModel"):
        transformer.pretrained(kind, source).save_pretrained(output)
