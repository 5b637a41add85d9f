"""All routes as one application, with those that need no model: the page, the model's card and the health check."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from vocable.errors import VocableError
from vocable.serve import answers, edits, speech, transcriptions
from vocable.serve.call import Shared
from vocable.serve.errors import Refusal, error_response
from vocable.serve.guard import Guard

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "client", "sound", "editor")},
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "media-src blob:; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def build_app(shared: Shared, api_key: str | None) -> ASGIApp:
    app = FastAPI(openapi_url=None)  # FastAPI's own pages load scripts from elsewhere.
    app.state.shared = shared
    card = shared.served.describe() | {"limits": asdict(shared.limits)}
    for routes in (speech, transcriptions, answers, edits):
        app.include_router(routes.router)
    for kind in (VocableError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)
    for path, (name, media_type) in _PAGE.items():
        app.get(path)(_page_file(name, media_type))

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", **shared.worker.load}

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> dict[str, Any]:
        if name != card["id"]:
            raise Refusal(f"There is no such model. This server has '{card['id']}'.", "model", 404, "model_not_found")
        return card

    return Guard(app, api_key, shared.limits, public={*_PAGE, "/health"})


async def _refuse(_: Request, error: Exception) -> Response:
    return error_response(error)


def _page_file(name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    content = (files("vocable.serve") / "page" / name).read_bytes()

    async def get() -> Response:
        return Response(content, media_type=media_type, headers=_PAGE_HEADERS)

    return get
