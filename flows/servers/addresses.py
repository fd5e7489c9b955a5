"""Where the servers listen."""

import http.client
import socket
from dataclasses import asdict, dataclass
from urllib.parse import quote, urlencode

from dsre.storage.workspace import Workspace, read_json, users_tracking_uri, write_json
from dsre_model.errors import DsreError, split_credentials

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Ports:
    """Holds the ports of `dsre up`. The workspace remembers them, so that a run can link to its pages."""

    prefect: int = 4200
    mlflow: int = 5000
    review: int = 4300

    @classmethod
    def of(cls, workspace: Workspace) -> "Ports":
        path = workspace.root / "ports.json"
        return cls(**read_json(path)) if path.exists() else cls()

    def remember(self, workspace: Workspace) -> None:
        write_json(workspace.root / "ports.json", asdict(self))


def local_url(port: int) -> str:
    return f"http://{HOST}:{port}"


def users_mlflow_server() -> str | None:
    uri = users_tracking_uri() or ""
    return split_credentials(uri)[0].rstrip("/") if uri.startswith(("http://", "https://")) else None


def mlflow_url(workspace: Workspace) -> str:
    return users_mlflow_server() or local_url(Ports.of(workspace).mlflow)


def review_url(workspace: Workspace, extraction: str) -> str:
    return f"{local_url(Ports.of(workspace).review)}/?extraction={extraction}"


def mlflow_page(route: str, **query: str) -> str:
    """Return what follows MLflow's address for one of its pages. Without the last setting, it shows LLM traces."""
    return f"/#/{route}?{urlencode(query | {'workflowType': 'machine_learning'}, quote_via=quote)}"


def free_port(asked: int | None = None, usual: int = 0) -> int:
    """Return the port that was asked for. If none was, return the usual one, or any free one if that is taken."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, asked or usual))
        except OSError as error:
            if asked:
                raise DsreError(f"Port {asked} cannot be used: {error.strerror}.\nChoose another one.") from error
            probe.bind((HOST, 0))
        return probe.getsockname()[1]


def answers(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
