"""Time a cached rerun and an extraction from one new sentence, against importing Prefect and MLflow.

python benchmarks/start_up.py FOLDER [--rounds 5]     # the folder has a dsre.toml with a corpus
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import polars as pl

_BIN = Path(sys.executable).parent


def seconds(folder: Path, *command: object) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    folder, dsre = options.folder, _BIN / "dsre"
    result = json.loads(subprocess.check_output([dsre, "run", "--json"], cwd=folder, stderr=subprocess.DEVNULL))
    sentences = pl.read_parquet(result["stages"]["align"]["output"])["text"].unique().sample(options.rounds + 1)
    times: dict[str, list[float]] = {"Importing Prefect and MLflow": [], "A cached rerun": [], "One sentence": []}
    with TemporaryDirectory() as scratch:
        text, out = Path(scratch, "one.txt"), Path(scratch, "facts.parquet")
        commands = [
            (sys.executable, "-c", "from prefect import flow; from mlflow import MlflowClient"),
            (dsre, "run"),
            (dsre, "extract", text, "--out", out),
        ]
        for sentence in sentences:  # in turns, so that a busy moment slows all three
            text.write_text(sentence, encoding="utf-8")
            for readings, command in zip(times.values(), commands, strict=True):
                readings.append(seconds(folder, *command))
    medians = {name: median(readings[1:]) for name, readings in times.items()}  # the first round only warms up
    for name, each in medians.items():
        print(f"{name}: {each:.1f} s, {each / next(iter(medians.values())):.2f} times the imports")


if __name__ == "__main__":
    main()
