"""An edit changes the keys of just the stages whose results it may change."""

import ast
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest

from dsre.storage.workspace import Workspace
from dsre.tasks import cache_key
from dsre.tasks.evaluation.validate import validate
from dsre_model.errors import DsreError

STAGES = {
    "kb": "data.kb",
    "align": "data.align",
    "preprocess": "training.preprocess",
    "train": "training.train",
    "evaluate": "evaluation.evaluate",
    "report": "report.page",
}
TRAINING = ["train", "evaluate"]


def forget():
    for cached in (cache_key._path, cache_key._files_beside, cache_key._version):
        cached.cache_clear()
    cache_key._sources.clear()


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A copy of the source, from which the keys are made."""
    ignored = shutil.ignore_patterns("__pycache__")
    copies = {
        name: shutil.copytree(folder, tmp_path / folder.name, ignore=ignored)
        for name, folder in cache_key._PACKAGES.items()
    }
    monkeypatch.setattr(cache_key, "_PACKAGES", copies)
    forget()
    yield tmp_path
    forget()


def changed_by(change):
    def keys():
        forget()
        return {name: cache_key.describe_code(f"dsre.tasks.{module}") for name, module in STAGES.items()}

    before = keys()
    change()
    return [name for name, key in keys().items() if key != before[name]]


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize(
    ("file", "text", "stages"),
    [
        ("dsre_model/losses.py", "EDITED = True\n", TRAINING),
        ("dsre_model/kernels/lanes.py", "EDITED = True\n", TRAINING),
        ("dsre_model/kernels/__init__.py", "EDITED = True\n", TRAINING),
        ("dsre_model/features/words.py", "EDITED = True\n", ["preprocess", *TRAINING]),
        ("tasks/report/page.html", "<p>Edited</p>", ["report"]),
        ("dsre_model/errors.py", "# a comment\n", []),
        ("dsre_model/schema.py", "\n\n# a comment\n", []),
        ("tasks/stage.py", "EDITED = True\n", []),
    ],
)
def test_an_edit_changes_the_keys_of_just_the_stages_that_run_it(source, file, text, stages):
    assert changed_by(lambda: append(source / file, text)) == stages


def test_a_docstring_changes_no_key(source):
    path = source / "dsre_model" / "schema.py"
    assert changed_by(lambda: path.write_text(path.read_text().replace('"""', '"""Reworded. ', 1))) == []


def test_a_relative_import_is_followed(source):
    append(source / "tasks" / "data" / "kb.py", "from ..extra import VALUE\n")
    (extra := source / "tasks" / "extra.py").write_text("VALUE = 1\n")
    assert changed_by(lambda: extra.write_text("VALUE = 2\n")) == ["kb"]


def test_of_libraries_a_release_counts_and_a_build_or_an_unused_extra_does_not(source, monkeypatch, write):
    def version(name):
        if versions.get(name) == "absent":
            raise metadata.PackageNotFoundError(name)
        return versions.get(name, "1")

    def key(model):
        forget()
        return validate.job(model=model, mentions=mentions).keyed(Workspace(source)).recipe["key"]

    versions, mentions = {"torch": "2+cpu", "transformers": "absent", "tokenizers": "absent"}, write("mentions", "")
    monkeypatch.setattr(metadata, "version", version)
    assert changed_by(lambda: versions.update(torch="2+cu130", transformers="5", tokenizers="1")) == []
    assert changed_by(lambda: versions.update(torch="3")) == ["preprocess", *TRAINING]
    models = write("plain/model.json", "").parent, write("bert/transformer/tokenizer_config.json", "").parents[1]
    before = list(map(key, models))
    versions["transformers"] = "6"
    assert [key(model) == old for model, old in zip(models, before, strict=True)] == [True, False]


def test_every_library_that_a_stage_imports_has_a_version():
    trees = (ast.parse(path.read_bytes()) for folder in cache_key._PACKAGES.values() for path in folder.rglob("*.py"))
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    libraries = {name.partition(".")[0] for name in modules} - {*sys.stdlib_module_names, "dsre", "dsre_model"}
    assert "polars" in libraries
    assert [name for name in libraries if not cache_key._version(name)] == []


def test_a_worker_keeps_the_runs_key_and_refuses_other_code(source, write, monkeypatch):
    monkeypatch.setattr(validate, "function", lambda output, **_: None)
    job = validate.job(model=write("model", ""), mentions=write("mentions", ""))
    keyed, forced = (job.keyed(Workspace.open(source / "workspace"), force) for force in (False, True))
    monkeypatch.setattr(metadata, "version", lambda name: "another")
    forget()
    assert keyed.produce().folder == keyed.folder
    append(Path(source, "dsre_model", "losses.py"), "EDITED = True\n")
    forget()
    with pytest.raises(DsreError, match="has other code"):
        forced.produce()
