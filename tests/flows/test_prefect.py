"""What Prefect shows of the pipeline: its graph, its deployments and its links."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from terminal import api, until

from dsre_model.errors import DsreError


def tasks_of(up, flow_run_id, count):
    """By name. The server records task runs a moment after they end."""

    def ended():
        runs = api(f"{up.prefect}/api/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run_id]}}})
        return len(runs) == count and all(run["end_time"] for run in runs) and {run["name"]: run for run in runs}

    return until(ended, 30)


def test_the_graph_has_an_edge_for_each_output_that_a_task_reads(first, up, mlflow):
    flow_run_id = mlflow.get_run(first["run_id"]).data.tags["prefect.flow_run_id"]
    tasks = tasks_of(up, flow_run_id, 19)
    names = {task["id"]: name for name, task in tasks.items()}
    nodes = api(f"{up.prefect}/api/flow_runs/{flow_run_id}/graph-v2")["nodes"]
    parents = {names[key]: {names[parent["id"]] for parent in node["parents"]} for key, node in nodes}
    assert [name for name in parents if not parents[name]] == ["read kb"]
    assert parents["align"] == {"read kb", "build gazetteer", "find mentions 1 of 1"}
    assert parents["evaluate dsre"] == {"train dsre", "preprocess", "align"}
    assert {"bootstrap intervals", "evaluate rank-att"} < parents["render report"]
    assert tasks["evaluate rank-ave"]["start_time"] < tasks["train dsre"]["start_time"]


def test_a_run_links_to_its_report_and_to_mlflow_on_todays_ports(first, up, mlflow):
    """That run was made before `dsre up` took other ports."""
    until(lambda: (up.folder / "dsre-workspace" / "linked-ports.json").exists(), 30)
    tags = mlflow.get_run(first["run_id"]).data.tags
    assert tags["prefect.flow_run_url"].startswith(f"{up.prefect}/")
    assert f"({tags['prefect.flow_run_url']})" in tags["mlflow.note.content"]
    assert "(#/compare-runs?" in tags["mlflow.note.content"]
    found = api(
        f"{up.prefect}/api/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [tags["prefect.flow_run_id"]]}}}
    )
    links = {each["key"]: each["data"] for each in found}
    page = f"{up.mlflow}/#/experiments/1/runs/{first['run_id']}"
    assert f"({page}?" in links["mlflow-run"] and f"({page}/artifacts/report.html?" in links["report"]


def test_each_deployment_has_its_own_description_and_parameters(up):
    found = {each["name"]: each for each in api(f"{up.prefect}/api/deployments/filter", {})}
    assert len({each["description"] for each in found.values()}) == len(found) == 9
    forms = {name: each["parameter_openapi_schema"]["properties"] for name, each in found.items()}
    assert set(forms["align"]) == {"config", "workspace", "demo", "force"}
    assert [name for name in forms if "predictions" in forms[name]] == ["evaluate"]
    assert {name for name in forms if "models" in forms[name]} == {"full", "train", "evaluate"}
    assert {"dsre", "rank-cost", "mintz"} < set(forms["full"]["models"]["anyOf"][0]["items"]["enum"])
    assert all(field["description"] for form in forms.values() for field in form.values())


@pytest.mark.parametrize(("status", "tries"), [(503, 2), (404, 1)])
def test_a_download_is_tried_again_unless_it_was_refused(launch, tmp_path, write, monkeypatch, status, tries):
    asked = []

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if len(asked) == 1:
                return self.send_error(status)
            name = self.path.rpartition("_")[2]
            row = {
                "token": ["a", "b"],
                "relation": "r",
                "h": {"id": name, "pos": [0, 1]},
                "t": {"id": "b", "pos": [1, 2]},
            }
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"NA": 0, "r": 1} if name == "rel2id.json" else row).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setattr("dsre.storage.datasets.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        write("dsre.toml", f'[data]\ndataset = "nyt10m"\ndataset_url = "http://127.0.0.1:{server.server_port}"\n')
        try:
            if status == 404:
                with pytest.raises(DsreError, match="404"):
                    launch.run(stage="ingest")
            else:
                assert not launch.run(stage="ingest")["stages"]["ingest"]["cached"]
        finally:
            server.shutdown()
    assert asked.count(asked[0]) == tries
