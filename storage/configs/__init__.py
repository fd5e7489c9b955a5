"""This package holds the configs that `dsre init` writes."""

from importlib.resources import files
from pathlib import Path

from dsre_model.errors import DsreError

TEMPLATES = ("default", "freebase-nyt")


def write_template(name: str, path: Path) -> None:
    """Write the named template to a path that does not exist yet."""
    if name.lower() not in TEMPLATES:
        raise DsreError(f"There is no template called {name!r}.\nChoose from {', '.join(TEMPLATES)}.")
    try:
        with path.open("xb") as file:
            file.write(files(__name__).joinpath(f"{name.lower()}.toml").read_bytes())
    except OSError as error:
        raise DsreError(f"{path} cannot be written: {error.strerror}.\nGive another --config.") from error
