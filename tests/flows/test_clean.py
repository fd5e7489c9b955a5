from contextlib import suppress

import pytest
from terminal import command

from dsre.flows.cli.clean import clean
from dsre.flows.data_steps import opened_steps
from dsre.tasks.report.compare import plot_curves
from dsre_model.errors import DsreError


@pytest.fixture
def ran(tmp_path, write):
    """A run of one quick stage. Returns its output."""
    curves = {"m": {"m": write("curve.json", '{"recall": [1], "precision": [1], "auc": 1}')}}

    def ran(name, config="a.toml", fails=False):
        with (
            suppress(KeyboardInterrupt),
            opened_steps(str(tmp_path / "w"), "full", tmp_path / config) as stages,
        ):
            folder = stages.run(plot_curves.job(curves=curves, data_name=name)).folder
            if fails:
                raise KeyboardInterrupt
        return folder

    return ran


def test_only_what_no_latest_run_needs_is_listed_and_then_removed(ran, tmp_path):
    old, abandoned = ran("old"), ran("abandoned", fails=True)
    needed = [ran("latest"), ran("another config's", "b.toml"), ran("to be resumed", fails=True)]
    leftover = needed[0].with_suffix(".partial")
    leftover.mkdir()
    listed = command(tmp_path, "dsre clean --workspace w").stdout
    assert [path.name in listed for path in (old, abandoned, leftover, *needed[1:])] == [True] * 3 + [False] * 2
    assert old.exists()
    assert "Removed 3 outputs" in command(tmp_path, "dsre clean --workspace w --yes").stdout
    assert sorted(old.parent.iterdir()) == sorted(needed)


def test_a_users_files_and_old_models_are_left(ran, tmp_path, write):
    added_to, edited, model, linked = map(ran, "abcd")
    ran("latest")
    (added_to / "notes.txt").write_text("mine")
    (edited / "curves.png").write_text("mine")
    write("w/outputs/compare/mine.txt", "mine")
    write("w/outputs/train/mine/a.txt", "mine")
    model = model.rename(tmp_path / "w/outputs/train" / model.name)
    linked.symlink_to(linked.rename(tmp_path / "elsewhere"))
    before = sorted(tmp_path.glob("w/outputs/**/*"))
    assert clean(tmp_path / "w", remove=True) == []
    assert sorted(tmp_path.glob("w/outputs/**/*")) == before
    assert [output.path for output in clean(tmp_path / "w", models=True, remove=True)] == [model]
    with pytest.raises(DsreError, match="not a workspace"):
        clean(tmp_path)
