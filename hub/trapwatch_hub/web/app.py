"""Puts the pages, the API and the exports behind one guard."""

import logging
from importlib.metadata import version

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
from trapwatch_hub.database import Database, describe
from trapwatch_hub.intake.collector import Collector
from trapwatch_hub.traps import NotFoundError
from trapwatch_hub.web import api, downloads, pages
from trapwatch_hub.web.guard import DOCS, Guard

log = logging.getLogger(__name__)


def create_app(database: Database, collector: Collector, password: str | None) -> FastAPI:
    app = FastAPIOffline(
        DOCS,
        redoc_url=None,
        title="trapwatch hub",
        version=version("trapwatch"),
        description="A POST needs the hub's own address as its `Origin` header.",
        static_url="/static-docs",
        favicon_url="/static/logo.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.database, app.state.collector = database, collector
    for part in (pages, api, downloads):
        app.include_router(part.router)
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
        problems = (f"{'.'.join(map(str, one['loc'][-1:]))}: {one['msg']}" for one in error.errors())
        status, detail = 422, "; ".join(problems)
    elif isinstance(error, DBAPIError):
        status, detail = 503, f"The database cannot be used: {describe(error)}"
        log.warning("%s", detail)
    else:
        status, detail = 404 if isinstance(error, NotFoundError) else 422, str(error)
    if "text/html" in request.headers.get("accept", ""):
        return pages.render("error.html", status, detail=detail, collector=None, set_aside=0)
    return JSONResponse({"detail": detail}, status)
