import gzip
from contextlib import suppress

import pytest

with suppress(ModuleNotFoundError):  # tests/model also runs where only dsre_model's libraries are installed
    import dsre.flows  # noqa: F401  (switches telemetry off)


@pytest.fixture
def write(tmp_path):
    """Write text or bytes into the test's folder, compressed if the name says so."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return write


@pytest.fixture(scope="session")
def small_encoder(tmp_path_factory):
    """A folder with the first of the six layers of the default encoder, which is downloaded on first use."""
    from dsre_model.encoders.transformer import pretrained
    from dsre_model.settings import FusionSettings

    folder, name = tmp_path_factory.mktemp("one-layer"), FusionSettings().transformer
    pretrained("AutoModel", name, num_hidden_layers=1).save_pretrained(folder)
    pretrained("AutoTokenizer", name).save_pretrained(folder)
    return folder
