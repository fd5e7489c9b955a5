from dsre.storage.mlflow.runs import Tracker
from dsre.storage.workspace import Workspace


def test_artifacts_follow_a_moved_workspace(tmp_path, write, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    with Tracker(Workspace.open("old place"), "dsre", "journal").run("first") as first:
        first.log_path(write("a.txt", ""))
    (tmp_path / "old place").rename(tmp_path / "new")
    tracker = Tracker(Workspace.open("new"), "dsre", "journal")
    with tracker.run("second") as second:
        second.log_path(write("b.txt", ""))
    assert [tracker.client.list_artifacts(run.id)[0].path for run in (first, second)] == ["a.txt", "b.txt"]
    assert not (tmp_path / "old place").exists()
