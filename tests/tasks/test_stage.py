import os
from pathlib import Path

import pytest

from dsre.storage.workspace import Workspace
from dsre.tasks.report.compare import plot_curves
from dsre_model.errors import DsreError

CURVE = '{"recall": [0.5, 1], "precision": [1, 0.5], "auc": 0.8}'


@pytest.fixture
def compare(tmp_path, write):
    """A quick real stage, with one input file and one setting."""
    workspace, curve = Workspace.open(tmp_path / "workspace"), write("curve.json", CURVE)
    curves = {"m": {"m": curve}}
    return lambda force=False, name="a": (
        plot_curves.job(curves=curves, data_name=name).keyed(workspace, force).produce()
    )


def test_only_content_and_settings_decide_a_rerun(compare, write):
    first = compare()
    before = write("curve.json", CURVE).stat()
    assert (first.cached, compare().cached, compare(name="b").cached) == (False, True, False)
    changed = write("curve.json", CURVE.replace("0.8", "0.9"))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not compare().cached
    write("curve.json", CURVE)
    assert compare().folder == first.folder
    assert compare().cached
    assert not compare(force=True).cached


@pytest.mark.parametrize("name", ["curves.png", "manifest.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"{")], ids=["deleted", "changed"])
def test_a_damaged_output_is_made_again(compare, name, damage):
    first = compare()
    damage(first.folder / name)
    again = compare()
    assert not again.cached
    assert again.manifest["files"] == first.manifest["files"]


def test_an_interrupted_stage_leaves_nothing_and_loses_nothing(compare, monkeypatch):
    def interrupted(output, **_):
        (output / "curves.png").write_text("half")
        raise KeyboardInterrupt

    first = compare()
    monkeypatch.setattr(plot_curves, "function", interrupted)
    for arguments in ({"force": True}, {"name": "b"}):
        with pytest.raises(KeyboardInterrupt):
            compare(**arguments)
    assert list(first.folder.parent.iterdir()) == [first.folder]
    assert compare().cached


def test_an_input_that_changes_midway_is_not_cached(compare, monkeypatch, write):
    monkeypatch.setattr(plot_curves, "function", lambda *_, **__: write("curve.json", "{}"))
    with pytest.raises(DsreError, match="input changed"):
        compare()


def test_a_newer_workspace_is_refused(write, tmp_path):
    write("workspace.json", '{"format_version": 99}')
    with pytest.raises(DsreError, match="format version 99"):
        Workspace.open(tmp_path)
