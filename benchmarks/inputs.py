"""The folders that the pipeline benchmark runs on."""

import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import generated
import msgspec

from dsre.storage.demo import write_demo
from dsre.storage.readers.corpus import CorpusFormat, read_documents
from dsre.storage.readers.drops import Drops
from dsre.tasks.config.loading import load_config

_BAND = 50  # words of about one frequency, which trade places


def write_nyt10_size(folder: Path) -> None:
    """OpenNRE files with NYT10's numbers of rows, pairs and relations."""
    for split, (rows, pairs) in {"train": (522_611, 281_270), "test": (172_448, 96_678)}.items():
        with (folder / f"{split}.txt").open("wb") as file:
            for batch in generated.mentions(rows, pairs, 53, split).to_batches(10_000):
                file.write(msgspec.json.Encoder().encode_lines(map(_opennre_row, batch.to_pylist())))
    numbers = (" ".join(f"{value:.3f}" for value in vector) for vector in generated.vectors())
    (folder / "vectors.txt").write_text("".join(f"{w} {v}\n" for w, v in zip(generated.WORDS, numbers, strict=True)))
    _write_config(folder, name="synthetic, of NYT10 size", train="train.txt", test="test.txt", vectors="vectors.txt")


def _opennre_row(row: dict) -> dict:
    h, t = ({"id": row[f"{end}_id"], "pos": [row[f"{end}_start"], row[f"{end}_end"]]} for end in ("head", "tail"))
    return {"token": row["tokens"], "relation": (row["relations"] or ["NA"])[0], "h": h, "t": t}


def write_multiplied(config: Path, times: int, folder: Path) -> None:
    """Copies of its corpus, made distinct by swapping lower-case words. The names stay, so bags grow as much."""
    data = load_config(config).data

    def documents(name: str) -> Iterator[list[str]]:
        for document in read_documents(name, data.corpus[name], CorpusFormat(), Drops()):
            yield "\n\n".join(paragraph.text.strip() for paragraph in document.paragraphs).split(" ")

    counts = Counter(word for name in data.corpus for words in documents(name) for word in words)
    common = [word for word, _ in counts.most_common() if word.isalpha() and word.islower()]
    bands = [common[start : start + _BAND] for start in range(0, len(common), _BAND)]
    (folder / "corpus").mkdir()
    for copy in range(times):
        rng = random.Random(copy)
        swap = {a: b for band in bands for a, b in zip(band, rng.sample(band, len(band)), strict=True)}
        for number, name in enumerate(data.corpus):
            rows = ({"text": " ".join(map(swap.get, words, words))} for words in documents(name))
            (folder / "corpus" / f"{copy}-{number}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))
    files = {name: str(path) for name in ("kb", "entities", "vectors") if (path := getattr(data, name))}
    _write_config(folder, name=f"{data.name}, {times} times", corpus="corpus", language=data.language, **files)


def _write_config(folder: Path, **data: str) -> None:
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in data.items())
    (folder / "dsre.toml").write_text("[data]\n" + "".join(lines), encoding="utf-8")


GENERATORS = {"demo": write_demo, "nyt10-size": write_nyt10_size}
