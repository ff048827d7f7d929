"""Puts the pages, the API and the exports behind one guard."""

import logging
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware

from trapwatch_core.errors import TrapwatchError
from trapwatch_hub.database import describe
from trapwatch_hub.traps import NotFoundError
from trapwatch_hub.web import api, downloads, pages
from trapwatch_hub.web.access import Parts
from trapwatch_hub.web.guard import DOCS, OWN_HEADER, Guard
from trapwatch_hub.web.rendering import render

log = logging.getLogger(__name__)


def create_app(parts: Parts, password: str | None) -> FastAPI:
    app = FastAPIOffline(
        DOCS,
        redoc_url=None,
        title="trapwatch hub",
        version=version("trapwatch"),
        description=f"[Back to the hub](/). A POST needs the hub's `Origin`, or `{OWN_HEADER}`.",
        static_url="/static-docs",
        favicon_url="/static/logo.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.parts = parts
    for router in (*pages.ROUTERS, *api.ROUTERS, downloads.router):
        app.include_router(router)
    # So that the curl lines of the API page work as they are.
    header = {"name": OWN_HEADER, "in": "header", "schema": {"type": "string", "default": "curl"}}
    describe_api = app.openapi

    def with_header() -> dict[str, Any]:
        for path in (described := describe_api())["paths"].values():
            if "post" in path and header not in path["post"].setdefault("parameters", []):
                path["post"]["parameters"].append(header)
        return described

    app.openapi = with_header  # type: ignore[method-assign]
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.middleware("http")(Guard(password))
    for kind in (TrapwatchError, HTTPException, RequestValidationError, ValidationError, DBAPIError):
        app.add_exception_handler(kind, _explain)
    return app


def _explain(request: Request, error: Exception) -> Response:
    """As a page to a browser that went there, and as JSON to all others."""
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    elif isinstance(error, RequestValidationError | ValidationError):
        status, detail = 422, "; ".join(map(_in_words, error.errors()))
    elif isinstance(error, DBAPIError):
        status, detail = 503, f"The database cannot be used: {describe(error)}"
        log.warning("%s", detail)
    else:
        status, detail = 404 if isinstance(error, NotFoundError) else 422, str(error)
    if "text/html" in request.headers.get("accept", ""):
        return render("error.html", status, detail=detail, collector=None, set_aside=0)
    return JSONResponse({"detail": detail}, status)


def _in_words(problem: Any) -> str:
    """A check of ours has its own wording, which pydantic puts a prefix before."""
    names = [part for part in problem["loc"] if isinstance(part, str) and part not in ("query", "body")]
    return ": ".join([*names[-1:], problem["msg"].removeprefix("Value error, ")])
