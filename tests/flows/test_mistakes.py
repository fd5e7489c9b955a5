import socket

import pytest
from terminal import command

from dsre.flows.servers.addresses import free_port
from dsre.flows.servers.announcement import announced, announced_port
from dsre_model.errors import DsreError


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dsre run --config gone.toml", "gone.toml cannot be read"),
        ("dsre run --models rank-cots", "Did you mean rank-cost?"),
        ("dsre run --workspace why?", "cannot hold '?'"),
        ("dsre train --epochs 0", "epochs must be above 0"),
        ("dsre align --config labelled.toml", "For this data, run ingest"),
        ("dsre run --config labelled.toml", "a.txt, line 1"),
    ],
)
def test_a_mistake_gets_a_few_lines_before_any_work(tmp_path, write, line, message):
    write("a.txt", "not vectors")
    write("labelled.toml", '[data]\ntrain = "a.txt"\ntest = "a.txt"\nvectors = "a.txt"\n')
    finished = command(tmp_path, line)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert message in finished.stderr
    assert len(finished.stderr.splitlines()) <= 3
    assert not (tmp_path / "dsre-workspace").exists()


def test_the_users_prefect_server_being_down_is_named(tmp_path):
    finished = command(tmp_path, "dsre run", PREFECT_API_URL=f"http://127.0.0.1:{free_port()}/api")
    assert finished.returncode == 1
    assert "does not answer" in finished.stderr
    assert "Traceback" not in finished.stderr


def test_a_taken_port_is_avoided_unless_it_was_asked_for():
    with socket.create_server(("127.0.0.1", 0)) as server:
        taken = server.getsockname()[1]
        assert free_port(usual=taken) != taken
        with pytest.raises(DsreError, match=f"Port {taken}"):
            free_port(asked=taken)


def test_a_dead_servers_address_is_withdrawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with announced(free_port()):
        assert "PREFECT_API_URL" in (tmp_path / ".env").read_text()
        assert announced_port() is None
        assert not (tmp_path / ".env").exists()
