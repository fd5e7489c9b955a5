"""Running the stages that read the user's files, from a config as a user writes it."""

import json
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import polars as pl

from dsre.flows.data_steps import opened_steps
from dsre.flows.plan import with_dataset
from dsre.storage.workspace import read_json
from dsre.tasks.config.loading import load_config
from dsre.tasks.config.schema import RunSettings
from dsre_model.schema import MENTIONS, read_table


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None) + "}"
    return "inf" if value == float("inf") else json.dumps(value, default=str, ensure_ascii=False)


def configured(folder, **sections):
    path = Path(folder) / "dsre.toml"
    path.write_text("".join(f"{name} = {toml(table)}\n" for name, table in sections.items() if table), "utf-8")
    return path


def stages_in(workspace):
    """In this process, so that a test's patches hold."""
    with opened_steps(workspace, "full", None) as steps:
        steps.settings = RunSettings(workers=1)
        return steps


def read_inputs(folder, **sections):
    """What align or ingest makes of the config, in a new workspace."""
    return read_config(configured(folder, **sections))


def read_config(path):
    stages = stages_in(mkdtemp(dir=path.parent))
    output = stages.mentions(with_dataset(load_config(path))).folder
    assert read_table(output / "mentions.parquet").schema.equals(MENTIONS)
    tables = {name: pl.read_parquet(output / f"{name}.parquet") for name in ("mentions", "kb", "test_facts")}
    documents = {name: read_json(output / f"{name}.json") for name in ("report", "relations")}
    return SimpleNamespace(test=tables["mentions"].filter(split="test"), **documents, **tables)


def read_kb(path, entities=None, data=(), **settings):
    """The facts, entities and report that the kb stage makes."""
    sections = {"data": {"kb": path, "entities": entities, "corpus": path, **dict(data)}, "kb": settings}
    stages = stages_in(mkdtemp(dir=path.parent))
    output = stages.kb(load_config(configured(path.parent, **sections))).folder
    tables = {name: pl.read_parquet(output / f"{name}.parquet").rows() for name in ("facts", "entities")}
    report = read_json(output / "report.json")
    places = {reason: drop["examples"] for reason, drop in (report["dropped"] | report["unusable"]).items()}
    return SimpleNamespace(report=report, dropped=places, **tables)
