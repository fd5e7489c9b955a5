"""Serve the review page for a project's extractions. With `python -m`, it is one of the servers of `dsre up`."""

import sys
import threading
from collections.abc import Awaitable, Callable
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from dsre.flows.history import locked_history
from dsre.flows.plan import config_path
from dsre.flows.project_files import decisions_of
from dsre.flows.servers.addresses import HOST
from dsre.flows.servers.same_origin import SameOriginOnly
from dsre.storage.privacy import kept_private
from dsre.storage.projects import Project, find_project
from dsre.storage.workspace import Workspace
from dsre.tasks.config.loading import load_without_inputs
from dsre.tasks.config.schema import DecisionSettings
from dsre.tasks.review.session import Filters, Review
from dsre_model.errors import DsreError

_FILES = {
    "/": ("dsre.tasks.review", "page.html", "text/html"),
    "/page.js": ("dsre.tasks.review", "page.js", "text/javascript"),
    "/page.css": ("dsre.tasks.review", "page.css", "text/css"),
    "/facts.css": ("dsre.storage.exports", "facts.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LONGEST_CALL = 100_000  # bytes


class Call(msgspec.Struct):
    """This is what the page asks: its view, after any `verdicts` on the fact in `row`, or that fact's passages."""

    extraction: str = ""  # its id; without one, the project's latest
    filters: Filters = Filters()
    start: int = 0
    row: int | None = None
    verdicts: dict[str, str] = {}


class Reviews:
    """Opens a workspace's extractions for review, and keeps the last one open. No `config` stands for the demo."""

    def __init__(self, workspace: Workspace, config: Path | None) -> None:
        self.workspace, self.config, self.turn = workspace, config, threading.Lock()
        self.last: Review | None = None

    def open(self, extraction: str = "") -> Review:
        """Return the review of the extraction with this id, or of the project's latest."""
        if self.last and self.last.id == extraction:
            return self.last
        with locked_history(project := self._project(self.config)) as history:
            entries = [
                each
                for each in history
                if (each.id == extraction if extraction else each.is_own and not each.has_failed)
            ]
        if not entries:
            lacking = (
                f"no extraction {extraction!r}, or a later one has replaced it"
                if extraction
                else "extracted nothing yet"
            )
            raise DsreError(
                f"This project has {lacking}.\nRun `dsre extract`, or give an id that `dsre history` lists."
            )
        if not (entry := entries[-1]).is_own:  # a deployment may be run with any config
            other = entry.journal.read()["config"][0]
            project = self._project(other and Path(other))
        data = load_without_inputs(project.config) if project.config else DecisionSettings()
        self.last = Review(entry, decisions_of(project, data), (project.config or self.workspace.root).parent)
        return self.last

    def view(self, call: Call) -> dict[str, Any]:
        with self.turn:
            review = self.open(call.extraction)
            with kept_private(self.workspace), self.workspace.lock("decisions"):
                undo = review.record(call.row, call.verdicts) if call.row is not None and call.verdicts else None
                view = review.view(call.filters, min(max(call.start, 0), len(review.facts)))
                return view | {"undo": undo, "fact": None if call.row is None else review.shown(call.row)}

    def passages(self, call: Call) -> list[tuple[str, str] | None]:
        with self.turn:
            return self.open(call.extraction).passages(call.row or 0)

    def _project(self, config: Path | None) -> Project:
        with self.workspace.lock("workspace"):
            return find_project(self.workspace, config)


def review_app(reviews: Reviews) -> ASGIApp:
    """Return the page's files and its two calls, behind the guard that keeps other sites out."""

    def file(request: Request) -> Response:
        package, name, kind = _FILES[request.url.path]
        return Response(resources.files(package).joinpath(name).read_bytes(), headers=_HEADERS, media_type=kind)

    def endpoint(answer: Callable[[Call], object]) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                if int(request.headers.get("content-length", _LONGEST_CALL + 1)) > _LONGEST_CALL:
                    raise DsreError(f"A request must state its length, of {_LONGEST_CALL:,} bytes at most.")
                body, status = (
                    await run_in_threadpool(answer, msgspec.json.decode(await request.body(), type=Call)),
                    200,
                )
            except (DsreError, msgspec.DecodeError) as error:
                body, status = {"error": str(error)}, 400
            return Response(msgspec.json.encode(body), status, _HEADERS, "application/json")

        return respond

    calls: dict[str, Callable[[Call], object]] = {"/api/view": reviews.view, "/api/passages": reviews.passages}
    routes = [Route(path, endpoint(answer), methods=["POST"]) for path, answer in calls.items()]
    return SameOriginOnly(Starlette(routes=[*routes, *(Route(path, file) for path in _FILES)]))


def serve(reviews: Reviews, port: int) -> None:
    """Serve the page until the process is told to stop."""
    uvicorn.run(review_app(reviews), host=HOST, port=port, log_level="warning", ws="none", lifespan="off")


if __name__ == "__main__":
    serve(Reviews(Workspace(Path(sys.argv[1])), config_path(None, demo=True)), int(sys.argv[2]))
