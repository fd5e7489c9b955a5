"""The demo's sentence labels, before and after `dsre annotate`. The demo knows which of them are wrong.

python benchmarks/annotation.py [MODEL ...]      # in a folder where `dsre run` has trained on the demo
"""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from dsre.flows.launch import annotate
from dsre.storage.demo import states


def verdicts(**options: object) -> list[bool]:
    with TemporaryDirectory() as folder:
        annotate(out=Path(folder, "labels.jsonl"), **options)
        rows = pl.read_ndjson(Path(folder, "labels.jsonl")).filter(pl.col("relation") != "NA")
    return [
        states(re.sub(r" ([,.])", r"\1", " ".join(row["token"])), row["h"]["name"], row["relation"], row["t"]["name"])
        for row in rows.iter_rows(named=True)
    ]


if __name__ == "__main__":
    before = verdicts(min_confidence=0)
    print("| Labels | Count | Precision | Right ones lost |\n|---|---|---|---|")
    print(f"| Distant | {len(before):,} | {sum(before) / len(before):.3f} | |")
    for model in sys.argv[1:] or ["dsre"]:
        after = verdicts(model=model)
        lost = f"{sum(before) - sum(after):,} of {sum(before):,}"
        print(f"| Filtered by {model} | {len(after):,} | {sum(after) / len(after):.3f} | {lost} |")
