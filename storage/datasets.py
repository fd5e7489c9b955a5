"""Download, verify and cache a benchmark by name, or find the files of a folder that already holds one."""

import re
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from dsre.storage.readers.drops import Drops
from dsre.storage.readers.labels import read_label_map
from dsre.storage.readers.mentions import read_mentions
from dsre.storage.workspace import MANIFEST, folder_digests, intact_manifest, publishing, write_json
from dsre_model.errors import DownloadError, DsreError, split_credentials
from dsre_model.progress import Progress, log
from dsre_model.schema import FORMAT_VERSION

OPENNRE_URL = "https://thunlp.oss-cn-qingdao.aliyuncs.com/opennre/benchmark"

# No checksums are published, so a file is checked by its count of rows, where that is known.
BENCHMARKS: dict[str, dict[str, int | None]] = {
    "nyt10": {"rel2id.json": None, "test.txt": 172_448, "train.txt": 522_611},
    "nyt10m": dict.fromkeys(["rel2id.json", "test.txt", "val.txt", "train.txt"]),
    "wiki20m": dict.fromkeys(["rel2id.json", "test.txt", "val.txt", "train.txt"]),
}
_ROLES = {"train": "train", "val": "val|valid|dev", "test": "test", "relations": "rel2id|relation2id"}
_LARGEST_DOWNLOAD = 5_000_000_000  # bytes
_TIMEOUT = 60  # seconds of silence


def files_in(folder: Path) -> dict[str, Path]:
    """Return a folder's files by their setting under [data], from names such as nyt10_train.txt and dev.tsv.gz."""
    files = {}
    for role, words in _ROLES.items():
        pattern = re.compile(rf"(\w[\w-]*[_-])?({words})\.(txt|tsv|jsonl?)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)
        found = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name))
        if len(found) > 1:
            raise DsreError(
                f"{folder} has both {found[0].name} and {found[1].name}.\nRemove one, or give `train` and `test`."
            )
        if found:
            files[role] = found[0]
        elif role in ("train", "test"):
            raise DsreError(f"{folder} has no file like {role}.txt or nyt10_{role}.txt.\nAdd it, or correct `dataset`.")
    return files


def fetch(name: str, base_url: str) -> Path:
    """Return the benchmark's folder in the user's cache, after downloading it if a file is missing or changed."""
    base_url, credentials = split_credentials(base_url)
    folder, url = user_cache_path("dsre") / name, f"{base_url.rstrip('/')}/{name}"
    try:
        with FileLock(folder.with_suffix(".lock")):
            if (intact_manifest(folder) or {}).get("url") != url:
                with publishing(folder) as partial:
                    for ending, rows in BENCHMARKS[name].items():
                        _download(f"{url}/{name}_{ending}", partial / f"{name}_{ending}", rows, credentials)
                    manifest = {"format_version": FORMAT_VERSION, "url": url, "files": folder_digests(partial)}
                    write_json(partial / MANIFEST, manifest)
    except OSError as error:
        raise DsreError(f"{folder} cannot be written: {error.strerror}.\nSet XDG_CACHE_HOME elsewhere.") from error
    return folder


def _download(url: str, path: Path, rows: int | None, credentials: tuple[str, str] | None) -> None:
    import requests

    log.info("Downloading %s", url)
    remedy = (
        "Try again, set `dataset_url` to a mirror, or download the files yourself and give their folder as `dataset`."
    )
    try:
        with requests.get(url, auth=credentials, stream=True, timeout=_TIMEOUT) as response, path.open("wb") as file:
            response.raise_for_status()
            size = response.headers.get("Content-Length", "")
            progress = Progress(f"downloading {path.name}", int(size) if size.isdecimal() else 0)
            for block in response.iter_content(1 << 18):
                file.write(block)
                if file.tell() > _LARGEST_DOWNLOAD:
                    raise DsreError(f"it is larger than {_LARGEST_DOWNLOAD:,} bytes")
                if progress.total:
                    progress.reach(response.raw.tell())
        _verify(path, rows)
    except (requests.RequestException, DsreError) as error:
        cause = str(error).splitlines()[0].replace(str(path), path.name).rstrip(".")
        is_refused = isinstance(error, requests.HTTPError) and error.response.status_code < 500
        kind = DsreError if is_refused or isinstance(error, DsreError) else DownloadError
        raise kind(f"The download of {url} failed: {cause}.\n{remedy}") from error


def _verify(path: Path, rows: int | None) -> None:
    if path.suffix == ".json":
        read_label_map(path, "utf-8")
        return
    found = sum(1 for _ in read_mentions(path, "utf-8", Drops()))
    if rows not in (None, found):
        raise DsreError(f"it has {found:,} rows, and the published file has {rows:,}")
