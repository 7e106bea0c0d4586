"""Programs send a bearer token. Browsers trade it once for a cookie."""

import hashlib
import hmac
import re
from typing import Literal
from urllib.parse import parse_qs

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from marginscope_backend.api.errors import error_response
from marginscope_backend.api.guards.origins import HEALTH_PATH, READING_METHODS
from marginscope_backend.api.static import frontend_folder
from marginscope_backend.settings import Settings

Right = Literal["write", "read"]

_COOKIE_SECONDS = 30 * 24 * 3600
_MAX_FORM_BYTES = 4096
_CHALLENGE = {"WWW-Authenticate": "Bearer", "Cache-Control": "no-store"}


async def intercept(request: Request, settings: Settings) -> Response | None:
    """A refusal or a step of signing in, or None for a request that may go on."""
    path = request.scope["path"]
    # The page's files are the same on every server. Only the API holds anything of the users'.
    if (
        settings.token is None
        or path == HEALTH_PATH
        or not (path.startswith("/api/") or path in ("/", "/docs"))
    ):
        return None
    if path == "/" and request.method == "POST":
        return _sign_in(request, settings, await _token_in_form(request))
    if path == "/" and "token" in request.query_params:
        return _sign_in(request, settings, request.query_params["token"])
    right = _right_of(_proof_in(request), settings)
    if right is None and path == "/":
        return _sign_in_page(refused=False)
    if right is None and path == "/docs":
        return RedirectResponse("./", 303)
    if right is None:
        detail = "A valid token is needed. In a browser, reload to sign in; elsewhere, set MARGINSCOPE_TOKEN."
        return error_response(401, detail, _CHALLENGE)
    if right == "read" and request.method not in READING_METHODS:
        return error_response(403, "This token is read-only.")
    return None


def _proof(token: str) -> str:
    """What a cookie holds in the token's place."""
    return hashlib.sha256(b"marginscope cookie:" + token.strip().encode(errors="replace")).hexdigest()


def _proof_in(request: Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return _proof(token) if scheme.lower() == "bearer" else request.cookies.get(_cookie_name(request), "")


def _right_of(proof: str, settings: Settings) -> Right | None:
    rights: dict[Right, str | None] = {"write": settings.token, "read": settings.read_token}
    for right, token in rights.items():
        if token and hmac.compare_digest(proof.encode(), _proof(token).encode()):
            return right
    return None


def _cookie_name(request: Request) -> str:
    """Cookies ignore ports, so two servers on one machine need two names."""
    port = re.search(r":(\d{1,5})$", request.headers.get("Host", ""))
    return f"marginscope-{port[1]}" if port else "marginscope"


async def _token_in_form(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM_BYTES:
            return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0]


def _sign_in(request: Request, settings: Settings, token: str) -> Response:
    if _right_of(_proof(token), settings) is None:
        return _sign_in_page(refused=True)
    # Relative, to keep a proxy's prefix. The browser keeps the fragment, which holds the view.
    response = RedirectResponse("./", 303, {"Cache-Control": "no-store"})
    over_https = "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"))
    # With no path, the browser keeps the cookie to the folder that it asked for: a proxy's prefix.
    response.set_cookie(
        _cookie_name(request), _proof(token), _COOKIE_SECONDS, path=None, secure=over_https, httponly=True
    )
    return response


def _sign_in_page(refused: bool) -> Response:
    page = (frontend_folder() / "sign-in.html").read_text(encoding="utf-8")
    return HTMLResponse(
        page.replace('role="alert" hidden', 'role="alert"') if refused else page, 401, _CHALLENGE
    )
