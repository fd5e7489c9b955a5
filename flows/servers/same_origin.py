"""Keep other web sites out of the servers that dsre starts. They have no login, and Prefect's API can run code."""

import re
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

# Any port will do, so that an SSH tunnel works. Any other name may be a site's own, pointed at this machine.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


@dataclass(frozen=True)
class SameOriginOnly:
    """Admits, as ASGI middleware, programs on this machine and the server's own pages, and nothing else."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] != "lifespan" and (reason := _reason_to_refuse(scope)):
            app = PlainTextResponse(reason, 403) if scope["type"] == "http" else WebSocketClose()
        await app(scope, receive, send)


def _reason_to_refuse(scope: Scope) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "").lower()
    if not _LOOPBACK_HOST.fullmatch(host):
        return "dsre's servers answer only as 127.0.0.1 or localhost."
    # Browsers send no Origin for an image, a script or a frame. A link may lead here, as from MLflow to Prefect.
    follows_link = scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
    is_embedded = headers.get("sec-fetch-site") in ("same-site", "cross-site") and not follows_link
    if is_embedded or headers.get("origin", f"http://{host}") != f"http://{host}":
        return "dsre's servers take no requests from other sites."
    return None


def prefect_app() -> ASGIApp:
    """Return Prefect's server behind the guard, for uvicorn."""
    from prefect.server.api.server import create_app

    return SameOriginOnly(create_app())


def mlflow_app() -> ASGIApp:
    """Return MLflow's server behind the guard. MLflow's own check trusts every page on localhost."""
    from mlflow.server.fastapi_app import create_fastapi_app

    return SameOriginOnly(create_fastapi_app())
