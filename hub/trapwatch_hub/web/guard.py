"""What every request must pass, and what every answer tells the browser."""

import base64
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from trapwatch_core.protocol.listening import Password, is_loopback

LARGEST_REQUEST = 256 * 1024
LARGEST_UPLOAD, UPLOADS = 512 * 2**20, "/api/models"
DOCS = "/docs"
OWN_HEADER = "X-Requested-With"  # no browser lets another site send it
_POLICY = "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; frame-ancestors 'none'"
# Swagger UI starts from an inline script. It still cannot load anything from elsewhere.
_DOCS_POLICY = _POLICY.replace("'self'", "'self' 'unsafe-inline'", 1)


class Guard:
    def __init__(self, password: str | None) -> None:
        self._password = Password(password) if password else None

    async def __call__(self, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await self._refusal(request) or await proceed(request)
        path = request.scope["path"]
        response.headers["Content-Security-Policy"] = _DOCS_POLICY if path == DOCS else _POLICY
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["Cache-Control"] = "no-cache" if path.startswith("/static") else "no-store"
        return response

    async def _refusal(self, request: Request) -> Response | None:
        headers = request.headers
        host = headers.get("host", "")
        if self._password and not await _knows(self._password, request):
            ask = {"WWW-Authenticate": 'Basic realm="trapwatch", charset="UTF-8"'}
            return JSONResponse({"detail": "Give the hub's password, with any user name."}, 401, ask)
        # Else any web site could point its own name at 127.0.0.1, and read the hub through the browser.
        if not self._password and not _is_local(host):
            return JSONResponse({"detail": "Without a password, the hub answers only to localhost."}, 403)
        if request.method in ("GET", "HEAD"):
            return None
        if "sec-fetch-site" in headers:
            same_site = headers["sec-fetch-site"] == "same-origin"
        else:  # browsers send that header only over HTTPS and to localhost
            same_site = headers.get("origin") in (f"http://{host}", f"https://{host}")
            same_site |= "origin" not in headers and OWN_HEADER in headers
        if not same_site:
            return JSONResponse({"detail": "A change needs the hub's own address as its Origin header."}, 403)
        largest = LARGEST_UPLOAD if request.scope["path"] == UPLOADS else LARGEST_REQUEST
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > largest:
            return JSONResponse({"detail": f"Give a Content-Length of {largest:,} or less."}, 413)
        return None


async def _knows(password: Password, request: Request) -> bool:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        given = base64.b64decode(encoded).partition(b":")[2]
    except ValueError:
        return False
    return scheme.lower() == "basic" and await password.accepts(
        given, request.client.host if request.client else ""
    )


def _is_local(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
