"""What is set in Prefect outlasts `dsre up`, and belongs to one project."""

import json
import time
from datetime import UTC, datetime, timedelta

from terminal import SCHEDULE, api, command, dsre_up, until

FROM_THE_UI = "0 7 29 2 *"


def deployment(servers, name):
    return api(f"{servers.prefect}/api/deployments/name/dsre/{name}")


def crons(servers, name):
    return sorted(each["schedule"]["cron"] for each in deployment(servers, name)["schedules"])


def remove_deployments(up, suffix):
    for each in api(f"{up.prefect}/api/deployments/filter", {"deployments": {"name": {"like_": suffix}}}):
        api(f"{up.prefect}/api/deployments/{each['id']}", method="DELETE")


def test_what_was_set_in_the_ui_outlasts_a_restart_and_a_move(tmp_path, up):
    (folder := tmp_path / "before").mkdir()
    with dsre_up(folder, MLFLOW_TRACKING_URI=up.mlflow) as servers:
        for name in ("full", "extract"):
            url = f"{servers.prefect}/api/deployments/{deployment(servers, name)['id']}"
            api(f"{url}/schedules", [{"schedule": {"cron": FROM_THE_UI}}])
        edits = {
            "parameters": deployment(servers, "extract")["parameters"] | {"out": "mine.csv"},
            "description": "Mine",
        }
        api(url, edits | {"paused": True, "concurrency_limit": 3}, "PATCH")
    folder = folder.rename(tmp_path / "after")
    with dsre_up(folder, "0 8 29 2 *", MLFLOW_TRACKING_URI=up.mlflow) as servers:
        assert (crons(servers, "full"), crons(servers, "extract")) == ([FROM_THE_UI], [FROM_THE_UI, "0 8 29 2 *"])
        kept = deployment(servers, "extract")
        assert (kept["parameters"]["out"], kept["description"], kept["paused"]) == ("mine.csv", "Mine", True)
        assert kept["global_concurrency_limit"]["limit"] == 3
        assert kept["parameters"]["workspace"] == str(folder / "dsre-workspace")
        assert deployment(servers, "full")["parameters"]["demo"] and not deployment(servers, "full")["paused"]
        assert FROM_THE_UI in servers.printed and "missed" not in servers.printed


def test_the_deployments_of_an_earlier_release_are_taken_over_with_their_schedule(up, on_server, tmp_path):
    (folder := tmp_path / "old").mkdir()
    suffix = {"format_version": 3, "suffix": "-old"}  # since the plain names are taken on this server
    (folder / "dsre-workspace").mkdir()
    (folder / "dsre-workspace" / "deployments.json").write_text(json.dumps(suffix))
    left = {
        "flow_id": deployment(up, "full")["flow_id"],
        "paused": True,
        "schedules": [{"schedule": {"cron": SCHEDULE}}],
    }
    parameters = {"workspace": str(folder / "dsre-workspace"), "stage": "full"}
    try:
        api(f"{up.prefect}/api/deployments/", left | {"name": "extract-old", "parameters": parameters})
        with dsre_up(folder, FROM_THE_UI, **on_server, MLFLOW_TRACKING_URI=up.mlflow):
            assert crons(up, "extract-old") == [FROM_THE_UI]
            assert (
                not deployment(up, "extract-old")["paused"]
                and "stage" not in deployment(up, "extract-old")["parameters"]
            )
    finally:
        remove_deployments(up, "-old")


def test_up_works_beside_a_virtualenv_called_env(tmp_path, up, write):
    (tmp_path / ".env").mkdir()
    own = write("prefect.toml", settings := "[api]\nrequest_timeout = 50\n")
    with dsre_up(tmp_path, MLFLOW_TRACKING_URI=up.mlflow):
        assert "dsre/full" in command(tmp_path, "prefect deployment ls", COLUMNS="200").stdout
    assert own.read_text() == settings


def test_a_second_project_on_a_server_has_its_own_deployments_and_makes_up_a_missed_run_once(up, on_server, tmp_path):
    def runs():
        return api(f"{up.prefect}/api/flow_runs/filter", {"deployments": {"id": {"any_": [own["id"]]}}})

    (folder := tmp_path / "Second One").mkdir()
    (folder / "dsre.toml").write_text("not a config, so that its runs end at once")
    shared, before = on_server | {"MLFLOW_TRACKING_URI": up.mlflow}, deployment(up, "extract")
    try:
        with dsre_up(folder, FROM_THE_UI, **shared) as servers:
            assert "prefect deployment run dsre/full-second-one " in servers.printed
        assert (crons(up, "extract"), crons(up, "extract-second-one")) == ([SCHEDULE], [FROM_THE_UI])
        assert deployment(up, "extract")["parameters"] == before["parameters"]
        assert not deployment(up, "extract")["paused"]

        own, due = deployment(up, "annotate-second-one"), datetime.now(UTC) + timedelta(seconds=3)
        thrice = {"rrule": f"DTSTART:{due:%Y%m%dT%H%M%S}\nRRULE:FREQ=SECONDLY;COUNT=3", "timezone": "UTC"}
        api(
            f"{up.prefect}/api/deployments/{own['id']}/schedules",
            [{"schedule": thrice, "parameters": {"out": "a.txt"}}],
        )
        time.sleep(5)
        for is_first_restart in (True, False):
            with dsre_up(folder, "" if is_first_restart else "off", **shared) as servers:
                assert ("missed a scheduled run" in servers.printed) == is_first_restart
                until(lambda: [run["state_type"] for run in runs()] == ["FAILED"])
                assert crons(up, "extract-second-one") == [FROM_THE_UI] * is_first_restart
        assert runs()[0]["parameters"]["out"] == "a.txt"
    finally:
        remove_deployments(up, "-second-one")
