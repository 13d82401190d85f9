"""Admits only requests that carry the server's token and come from its own page."""

import secrets
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

HOST = "127.0.0.1"
_RESPONSE_HEADERS = {
    # The synthesizer decodes its samples with WebAssembly.
    "Content-Security-Policy": (
        "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


class AccessControl:
    """HTTP middleware. A token in the address or in a bearer header also sets a cookie."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._hosts = {f"{HOST}:{port}", f"localhost:{port}"}
        self._token = secrets.token_urlsafe(24)
        self._single_use_token: str | None = None
        self._cookie_name = f"mf-token-{port}"  # Browsers share cookies between ports.

    @property
    def url(self) -> str:
        """The page's address, with the token."""
        return self._format_url(self._token)

    def create_single_use_url(self) -> str:
        """Return an address for a browser's command line, which other users can read."""
        self._single_use_token = secrets.token_urlsafe(24)
        return self._format_url(self._single_use_token)

    async def check_request(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        if host not in self._hosts or origin not in (None, f"http://{host}"):
            response = _refuse(request, 403, "Host and Origin must be this server's own address.")
        elif self._has_explicit_token(request):
            response = await call_next(request)
            response.set_cookie(self._cookie_name, self._token, httponly=True, samesite="strict")
        elif self._has_cookie(request):
            response = await call_next(request)
        else:
            message = "The token is missing or wrong. Open the address that mf serve printed."
            response = _refuse(request, 403, message)
        response.headers.update(_RESPONSE_HEADERS)
        return response

    def _format_url(self, token: str) -> str:
        return f"http://{HOST}:{self._port}/?token={token}"

    def _has_explicit_token(self, request: Request) -> bool:
        bearer_token = request.headers.get("authorization", "").removeprefix("Bearer ")
        token = request.query_params.get("token", bearer_token)
        if self._single_use_token and _are_equal(token, self._single_use_token):
            self._single_use_token = None
            return True
        return _are_equal(token, self._token)

    def _has_cookie(self, request: Request) -> bool:
        # A page on another local port is the same site, so its requests carry the cookie too.
        is_own_page = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        return is_own_page and _are_equal(request.cookies.get(self._cookie_name, ""), self._token)


def _are_equal(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(), expected.encode())


def _refuse(request: Request, status: int, message: str) -> Response:
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": message}, status)
    return PlainTextResponse(message, status)
