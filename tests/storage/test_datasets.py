"""Download benchmarks by name, from a server on loopback."""

import json
import threading
import traceback
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from stages import read_inputs

from dsre.storage.datasets import BENCHMARKS
from dsre_model.errors import DsreError


def row(head, tail, **fields):
    entities = {"h": {"id": head, "name": head, "pos": [0, 1]}, "t": {"id": tail, "name": tail, "pos": [6, 7]}}
    return json.dumps({"text": f"{head} met {tail} .", "relation": "distant"} | entities | fields) + "\n"


FILES = {
    "rel2id.json": '{"NA": 0, "distant": 1, "human": 2}',
    "train.txt": row("a", "b") + row("c", "d"),
    "val.txt": row("e", "f"),
    "test.txt": row("g", "h", anno_relation_list=["human"]) + row("i", "j", anno_relation_list=["NA"]),
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    state = SimpleNamespace(files=dict(FILES), requests=[], missing_bytes=0, cache=tmp_path / "cache")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            state.authorization = self.headers["Authorization"]
            if (text := state.files.get(self.path.rpartition("_")[2])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", len(text) + state.missing_bytes * ("train" in self.path))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    monkeypatch.setattr("dsre.storage.datasets.user_cache_path", lambda _: state.cache)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        state.read = lambda name: read_inputs(tmp_path, data={"dataset": name, "dataset_url": state.url})
        yield state
        http.shutdown()


@pytest.mark.parametrize("name", ["NYT10m", "wiki20m"])
def test_a_benchmark_downloads_once_and_tests_on_its_human_labels(server, name):
    ingested = server.read(name)
    assert ingested.test_facts.rows() == [("g", "human", "h")]
    assert ingested.mentions.filter(split="val")["head_id"].to_list() == ["e"]
    assert sorted(server.requests) == [f"/{name}/{name}_{ending}".lower() for ending in sorted(FILES)]
    assert server.read(name).mentions.equals(ingested.mentions)
    assert len(server.requests) == 4


def test_nyt10_must_have_its_published_rows(server, monkeypatch):
    with pytest.raises(DsreError, match="it has 2 rows, and the published file has 172,448"):
        server.read("nyt10")
    monkeypatch.setitem(BENCHMARKS, "nyt10", {"rel2id.json": None, "test.txt": 2, "train.txt": 2})
    assert server.read("nyt10").report["read"] == {"test_rows": 2, "train_rows": 2}


def test_a_changed_cached_file_is_downloaded_again(server):
    expected = server.read("nyt10m").mentions
    (server.cache / "nyt10m" / "nyt10m_train.txt").write_text(row("x", "y"))
    assert server.read("nyt10m").mentions.equals(expected)


@pytest.mark.parametrize(
    ("train", "missing_bytes"),
    [(None, 0), (FILES["train.txt"], 99), (FILES["train.txt"][:-9], 0), ("<html>Sign in</html>", 0), ("", 0)],
    ids=["absent", "connection cut", "file cut", "another page", "empty"],
)
def test_a_broken_download_leaves_nothing(server, train, missing_bytes):
    server.files["train.txt"], server.missing_bytes = train, missing_bytes
    with pytest.raises(DsreError, match=r"(?s)nyt10m_train.txt failed.*`dataset_url`"):
        server.read("nyt10m")
    assert [path.name for path in server.cache.iterdir() if path.suffix != ".lock"] == []


@pytest.mark.parametrize(("dataset", "prefix"), [("nyt10m", "nyt10m/nyt10m_"), ("data/mine", "data/mine/")])
def test_a_folder_of_the_files_needs_no_download(server, write, dataset, prefix):
    write(f"{prefix}rel2id.json", FILES["rel2id.json"])
    with pytest.raises(DsreError, match=r"no file like train\.txt"):
        server.read(dataset)
    for ending, text in FILES.items():
        write(f"{prefix}{ending}", text)
    assert server.read(dataset).relations == ["distant", "human"]
    assert server.requests == []


@pytest.mark.parametrize("password", ["hunter2", "a@hunter2", "a/b#hunter2", "a hunter2"])
def test_a_mirrors_password_is_sent_and_never_shown_or_stored(server, caplog, password):
    caplog.set_level("INFO", "dsre")
    server.url = server.url.replace("//", f"//me:{password}@")
    server.read("nyt10m")
    assert server.authorization == f"Basic {b64encode(f'me:{password}'.encode()).decode()}"
    shown = (server.cache / "nyt10m" / "manifest.json").read_text()
    server.files.clear()
    for scheme in ("http", "ftp"):
        server.url = server.url.replace("http", scheme)
        with pytest.raises(DsreError) as failure:
            server.read("wiki20m")
        shown += "".join(traceback.format_exception(failure.value))
    assert "Downloading" in caplog.text
    assert "hunter2" not in shown + caplog.text
