"""Time a model through the command, Python, spaCy and MLflow's server, beside alignment, and time a weekly job.

python benchmarks/serving.py CONFIG MODEL [--times 10] [--only weekly]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import polars as pl
import psutil
import requests
from inputs import write_multiplied

from dsre.flows.launch import extract
from dsre.flows.servers.addresses import answers, free_port
from dsre.storage.mlflow.models import store_model
from dsre.storage.mlflow.runs import Tracker
from dsre.storage.workspace import Workspace
from dsre.tasks.config.loading import load_config
from dsre.tasks.serving import load

_BIN = Path(sys.executable).parent


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def dsre(*arguments: object) -> dict:
    """Its result, with the `wall` time."""
    started = time.perf_counter()
    printed = subprocess.check_output([_BIN / "dsre", *map(str, arguments), "--json"], stderr=subprocess.DEVNULL)
    return json.loads(printed) | {"wall": time.perf_counter() - started}


@contextmanager
def served(model: Path, scratch: Path) -> Iterator[Callable[[list[dict]], object]]:
    with Tracker(Workspace.open(scratch / "served"), "benchmark", "").run("served") as run:
        stored = store_model(run, model, "", {})
    port, uri = free_port(), run.client.get_logged_model(stored.id).artifact_location
    command = [
        _BIN / "mlflow",
        "models",
        "serve",
        "-m",
        uri,
        "--env-manager",
        "local",
        "--port",
        str(port),
        "-t",
        "600",
    ]
    path = {"PATH": f"{_BIN}:{os.environ['PATH']}"}
    with psutil.Popen(
        command, cwd=scratch, env=os.environ | path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while not answers(port, "/ping"):
                time.sleep(0.2)
            url = f"http://127.0.0.1:{port}/invocations"
            yield lambda rows: requests.post(
                url, json={"dataframe_records": rows, "params": {"min_confidence": 0.5}}
            ).raise_for_status()
        finally:
            for process in (*server.children(recursive=True), server):
                process.kill()


def interfaces(config: Path, model: Path, texts: list[str], scratch: Path) -> None:
    import spacy

    extractor, nlp = load(model), spacy.blank("en")
    nlp.add_pipe("dsre", config={"model": str(model)})
    rows = extractor.mentions(extractor.sections(texts)).select(
        "text", "head_id", "tail_id", head="head_name", tail="tail_name"
    )
    one = rows.row(0, named=True)
    (scratch / "one.txt").write_text(one["text"], encoding="utf-8")
    print(f"| Interface | One sentence | The corpus: {len(rows):,} mentions |\n|---|---|---|")
    options = ["--config", config, "--model", model, "--workspace", scratch / "one", "--out", scratch / "one.parquet"]
    whole, single = dsre("extract", *options), dsre("extract", *options, scratch / "one.txt")
    print(f"| Command | {single['wall']:.0f} s | {whole['wall']:.0f} s |")

    def show(name: str, single: Callable[[], object], whole: Callable[[], object]) -> None:
        print(f"| {name} | {1000 * seconds(single, 21):.0f} ms | {seconds(whole):.0f} s |", flush=True)

    show("Python", lambda: extractor.score(one["text"], one["head"], one["tail"]), lambda: extractor.extract(texts))
    docs = [nlp.make_doc(text) for text in texts[::10]]
    show("spaCy, on a tenth of the corpus, tokenised", lambda: nlp(one["text"]), lambda: list(nlp.pipe(docs)))
    parts = rows.with_columns(part=pl.struct("head_id", "tail_id").hash() % 20).partition_by("part", include_key=False)
    with served(model, scratch) as post:
        show("Served, in 20 requests", lambda: post([one]), lambda: [post(part.to_dicts()) for part in parts])


def beside_alignment(config: Path, model: Path, texts: list[str], scratch: Path) -> None:
    aligned = dsre("align", "--config", config, "--workspace", scratch / "aligned")
    print(
        f"Alignment: {aligned['stages']['align']['seconds']:.1f} s, and {aligned['wall']:.0f} s with the servers' start"
    )
    options = ["--model", model, "--workspace", scratch / "extracted", "--out", scratch / "all.parquet"]
    result = dsre("extract", "--config", config, *options)
    print(f"Extraction: {result['seconds']:.1f} s, and {result['wall']:.0f} s with the servers' start")


def weekly(config: Path, model: Path, texts: list[str], scratch: Path) -> None:
    """The last hundredth of the documents arrives in week 2. One process does it all, and week 0 only warms it up."""
    files, rows, count = list(load_config(config).data.corpus.values()), [], len(texts) // 100
    while len(rows) <= count:
        rows = (last := files.pop()).read_bytes().splitlines(keepends=True) + rows
        last.unlink()
    last.write_bytes(b"".join(rows[:-count]))
    config.write_text(config.read_text() + "[run]\nworkers = 1\n")
    (scratch / "one.txt").write_text(texts[0], encoding="utf-8")
    extract(config, scratch / "one.txt", model=model, workspace=scratch / "warm-up", out=scratch / "0.parquet")
    for week in (1, 2):
        result = extract(
            config, model=model, workspace=scratch / "weekly", out=scratch / f"{week}.parquet", new_only=True
        )
        print(
            f"Week {week}: {result['seconds']:.1f} s, scoring {result['pairs_scored']:,} of {result['pairs']:,} pairs"
        )
        last.with_name("new.jsonl").write_bytes(b"".join(rows[-count:]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--times", type=int, default=1, help="multiply the corpus into so much distinct text")
    parser.add_argument("--only", choices=["interfaces", "beside_alignment", "weekly"])
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_multiplied(options.config, options.times, folder)
        documents = pl.read_ndjson(folder / "corpus" / "*.jsonl")["text"].to_list()
        for benchmark in (interfaces, beside_alignment, weekly):
            if options.only in (None, benchmark.__name__):
                benchmark(folder / "dsre.toml", options.model.absolute(), documents, folder)
