"""No web page but a server's own may use the servers that dsre starts."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from terminal import api

from dsre.flows.servers.addresses import free_port
from dsre.flows.servers.prefect_server import own_server
from dsre.storage.workspace import Workspace

NEW_FLOW, NEW_EXPERIMENT = "/api/flows/", "/ajax-api/2.0/mlflow/experiments/create"
FOREIGN = [
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "http://localhost:1", "Content-Type": "application/json"},
    {"Origin": "null"},
    {"Host": "rebound.invalid", "Content-Type": "application/json"},
    {"Host": "127.0.0.1.rebound.invalid:80", "Origin": "http://127.0.0.1.rebound.invalid:80"},
]


def status(server, path, headers, method="POST"):
    connection = http.client.HTTPConnection(urlsplit(server).netloc, timeout=30)
    try:
        connection.request(method, path, json.dumps({"name": "foreign"}) if method == "POST" else None, headers)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.fixture
def other_site():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<p>Another site</p>")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("headers", FOREIGN)
def test_the_servers_of_up_refuse_a_foreign_origin_or_host(up, headers):
    assert status(up.prefect, NEW_FLOW, headers) == status(up.mlflow, NEW_EXPERIMENT, headers) == 403
    assert status(up.review, "/api/view", headers) == 403


def test_the_server_of_a_single_run_refuses_them_too(tmp_path):
    with own_server(Workspace.open(tmp_path), port := free_port(), ui=False) as server:
        server.wait()
        url = f"http://127.0.0.1:{port}"
        assert [status(url, NEW_FLOW, headers) for headers in FOREIGN] == [403] * len(FOREIGN)
        tunnel = {"Host": "localhost:9", "Origin": "http://localhost:9", "Content-Type": "application/json"}
        assert status(url, NEW_FLOW, tunnel) == 201


def test_a_page_on_another_port_can_write_nothing_and_listen_to_nothing(up, mlflow, browser, other_site):
    tab = browser.new_page()
    tab.goto(other_site)
    for url, kind in ((up.prefect + NEW_FLOW, ""), (up.mlflow + NEW_EXPERIMENT, "application/json")):
        tab.evaluate(
            """([url, type]) => fetch(url, {
                method: "POST", mode: type ? "cors" : "no-cors", body: new Blob(['{"name": "planted"}'], {type})
            }).catch(() => null).then(() => null)""",
            [url, kind],
        )
    assert "planted" not in [flow["name"] for flow in api(f"{up.prefect}/api/flows/filter", {})]
    assert mlflow.get_experiment_by_name("planted") is None
    listen = """url => new Promise(done => {
        const socket = new WebSocket(url, "prefect");
        socket.onopen = () => done("open");
        socket.onerror = () => done("refused");
    })"""
    events = f"{up.prefect.replace('http', 'ws')}/api/events/out"
    assert tab.evaluate(listen, events) == "refused"
    with tab.expect_response(f"{up.prefect}/") as framed:
        tab.set_content(f'<iframe src="{up.prefect}/"></iframe><a href="{up.prefect}/deployments">link</a>')
    assert framed.value.status == 403

    tab.click("a")  # a link may lead there, and the UI's own requests pass
    tab.get_by_text("annotate").first.wait_for()
    assert tab.evaluate(listen, events) == "open"


def test_mlflows_ui_still_shows_the_report(first, up, browser):
    tab, refused = browser.new_page(), []
    tab.on("response", lambda response: response.status == 403 and refused.append(response.url))
    tab.goto(f"{up.mlflow}/#/experiments/1/runs/{first['run_id']}/artifacts/report.html")
    tab.frame_locator("iframe").get_by_text("AUC by relation").wait_for()
    assert refused == []
