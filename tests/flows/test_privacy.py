"""Passwords are never shown or stored, and private inputs make only private files."""

import os
import stat
from base64 import b64encode

import pytest
from terminal import command, dsre_json

from dsre.flows.cli.check import check
from dsre.flows.servers.addresses import free_port

PASSWORD = "hunter2"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def readable(folder, by):
    """The files that hold something of the inputs."""
    files = [*folder.glob("dsre-workspace/*/**/*"), *folder.glob("out/*")]
    return [file for file in files if file.is_file() and file.stat().st_size and file.stat().st_mode & by]


def test_a_private_kb_makes_everything_private_and_what_came_before_too(folder, launch):
    launch.run(stage="train", models="mintz")
    assert readable(folder, stat.S_IROTH)
    (folder / "triples.tsv").chmod(0o600)
    launch.run(stage="train", models="multir")
    launch.extract(out="out/facts.csv")
    launch.annotate(out="out/labels.jsonl")
    assert len(list(folder.glob("out/*"))) == 2
    assert readable(folder, stat.S_IROTH | stat.S_IRGRP) == []
    assert os.umask(0o022) == 0o022


@pytest.mark.parametrize(("name", "mode"), [("news/a.jsonl", 0o640), ("news", 0o750), ("entities.tsv", 0o640)])
def test_an_input_that_the_group_may_read_stays_with_the_group(folder, name, mode):
    (folder / "news").mkdir()
    (folder / "articles.jsonl").rename(folder / "news" / "a.jsonl")
    (folder / "dsre.toml").write_text((folder / "dsre.toml").read_text().replace("articles.jsonl", "news"))
    (folder / name).chmod(mode)
    check()
    assert readable(folder, stat.S_IRGRP) and not readable(folder, stat.S_IROTH)


@pytest.mark.parametrize("variable", ["PREFECT_API_URL", "MLFLOW_TRACKING_URI"])
def test_a_server_that_is_down_is_named_without_its_password(folder, on_server, variable):
    down = {variable: f"http://me:{PASSWORD}@127.0.0.1:{free_port()}/api", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    failed = command(folder, "dsre align", **on_server | down)
    assert "Error: " in failed.stderr and "127.0.0.1" in failed.stderr
    assert PASSWORD not in failed.stdout + failed.stderr


@pytest.mark.parametrize("variable", ["PREFECT_API_URL", "MLFLOW_TRACKING_URI"])
def test_a_url_without_its_scheme_is_not_repeated(folder, on_server, variable):
    failed = command(folder, "dsre align", **on_server | {variable: f"me:{PASSWORD}@127.0.0.1:{free_port()}"})
    assert f"{variable} does not start with a scheme" in failed.stderr and PASSWORD not in failed.stderr


def test_a_private_file_of_rejections_is_an_input_too(first, folder, launch, write):
    write("no.csv", "Secret,born_in,Rome\n").chmod(0o600)
    launch.extract(model=first["models"]["rank-cost"]["model"], rejected="no.csv", out="out/facts.csv")
    assert readable(folder, stat.S_IROTH) == []


def test_a_password_in_prefects_url_is_in_no_link_and_no_file(folder, up):
    url = up.prefect.replace("//", f"//me:{PASSWORD}@") + "/api"
    result = dsre_json(folder, "align", PREFECT_API_URL=url)
    stored = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert up.prefect.removeprefix("http://").encode() in stored
    assert PASSWORD.encode() not in stored + str(result).encode()


def test_the_password_still_reaches_prefect(up):
    from prefect.client.orchestration import get_client
    from prefect.settings import temporary_settings

    from dsre.flows.servers.prefect_server import users_server

    url = up.prefect.replace("//", "//me:p%40ss@") + "/api"
    with temporary_settings({"api.url": url}), users_server(), get_client(sync_client=True) as client:
        assert client.hello().request.headers["Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"
