"""Fetch a pretrained transformer once, for all the trainings that use it."""

from pathlib import Path

from dsre.tasks.stage import stage
from dsre_model.progress import log


@stage("pretrained", fetches_transformer=True)
def fetch_transformer(output: Path, *, source: str | Path) -> None:
    """Fetch a pretrained transformer's tokenizer and weights, from Hugging Face or from a folder.

    Its config, which every model built on it keeps, records the source and the revision.
    """
    from huggingface_hub import try_to_load_from_cache

    from dsre_model.encoders import transformer  # it imports torch

    if isinstance(source, str):
        log.info(
            "Downloading %s from Hugging Face, unless it is in that library's cache. Nothing of yours is sent.", source
        )
    transformer.pretrained("AutoConfig", source)  # which refuses what is no encoder, before the large download
    cached = try_to_load_from_cache(source, "config.json") if isinstance(source, str) else None
    revision = Path(cached).parent.name if isinstance(cached, str) else None
    transformer.pretrained("AutoTokenizer", source, revision=revision).save_pretrained(output)
    model = transformer.pretrained("AutoModel", source, revision=revision)
    model.config.dsre_source = {"name": source if isinstance(source, str) else source.name, "revision": revision}
    model.save_pretrained(output)
