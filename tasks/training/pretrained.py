"""Fetch a pretrained transformer once, for all the trainings that use it."""

from pathlib import Path

from dsre.tasks.stage import stage


@stage("pretrained", fetches_transformer=True)
def fetch_transformer(output: Path, *, source: str | Path) -> None:
    """Fetch a pretrained transformer's tokenizer and weights, from Hugging Face or from a folder."""
    from dsre_model.encoders import transformer  # it imports torch

    for kind in ("AutoTokenizer", "AutoModel"):
        transformer.pretrained(kind, source).save_pretrained(output)
