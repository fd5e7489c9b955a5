"""Train with a tenth of the KB's facts removed, extract from the same corpus, and count those that come back.

python benchmarks/recovery.py CONFIG FOLDER [MODELS]     # the config has a corpus, and a KB as a TSV table
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

from dsre.flows.launch import extract, run
from dsre.storage.readers.kb import read_facts
from dsre.tasks.config.loading import load_config
from dsre.tasks.data.mentions import unnested
from dsre.tasks.report.tables import markdown_table
from dsre_model.schema import FACTS, PAIR

THRESHOLDS = (0.5, 0.3)


def main(config: Path, folder: Path, models: str = "dsre,dsre-text,rank-cost") -> None:
    data = load_config(config).data
    kb = read_facts(data.kb, "utf-8", {}).select(FACTS.names).unique(maintain_order=True)
    is_removed = np.random.default_rng(0).random(len(kb)) < 0.1
    folder.mkdir(parents=True, exist_ok=True)
    kb.filter(~is_removed).write_csv(folder / "kb.tsv", separator="\t")
    inputs = {"kb": "kb.tsv", "entities": str(data.entities), "corpus": [str(path) for path in data.corpus.values()]}
    (folder / "dsre.toml").write_text(
        "[data]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in inputs.items())
    )
    places = {"config": folder / "dsre.toml", "workspace": folder / "dsre-workspace"}
    result = run(**places, stage="train", models=models)

    mentioned = unnested(pl.read_parquet(folder / "dsre-workspace/outputs/find_mentions/*/sentences.parquet")).select(
        PAIR
    )
    train = pl.read_parquet(result["stages"]["align"]["output"]).filter(split="train")
    removed = kb.filter(is_removed).join(mentioned, on=PAIR, how="semi")
    groups = {
        "trained as NA": removed.join(train.filter(pl.col("relations").list.len() == 0), on=PAIR, how="semi"),
        "trained with other labels": removed.join(
            train.filter(pl.col("relations").list.len() > 0), on=PAIR, how="semi"
        ),
        "never seen": removed.join(train, on=PAIR, how="anti"),
    }
    rows = [
        [
            "Model",
            "Confidence",
            "New facts",
            "Removed among them",
            *(f"Of {len(facts)} {name}" for name, facts in groups.items()),
        ]
    ]
    for name in result["models"]:
        extract(**places, model=name, out=folder / f"{name}.parquet", min_confidence=min(THRESHOLDS))
        for threshold in THRESHOLDS:
            new = pl.read_parquet(folder / f"{name}.parquet").filter(
                ~pl.col("in_kb"), pl.col("confidence") >= threshold
            )
            back = [len(facts.join(new, on=FACTS.names, how="semi")) for facts in groups.values()]
            shares = (f"{count / max(len(facts), 1):.0%}" for count, facts in zip(back, groups.values(), strict=True))
            rows.append([name, threshold, len(new), f"{sum(back)} ({sum(back) / max(len(new), 1):.0%})", *shares])
    print(markdown_table(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), *sys.argv[3:])
