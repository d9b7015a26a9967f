"""The launch token and the Host check. Loopback alone is not enough: GPU servers are shared, and so are browsers."""

import secrets
from dataclasses import dataclass, field

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_HEALTH_ROUTE = "/_stcore/health"
_LOOPBACK = {"127.0.0.1", "localhost", "[::1]"}


def _new_token() -> str:
    return secrets.token_urlsafe(32)


@dataclass
class Tokens:
    launch: str = field(default_factory=_new_token)
    # The browser is opened through a command line, which other users can read, so that token works only once.
    once: str | None = None

    def for_browser(self) -> str:
        self.once = _new_token()
        return self.once

    def accept(self, offered: str) -> bool:
        if self.once and secrets.compare_digest(offered.encode(), self.once.encode()):
            self.once = None
            return True
        return secrets.compare_digest(offered.encode(), self.launch.encode())


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None if scope["type"] == "lifespan" else self._intercept(HTTPConnection(scope))
        if answer is None:
            await self._app(scope, receive, send)
        else:
            await (WebSocketClose(1008) if scope["type"] == "websocket" else answer)(scope, receive, send)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        host = request.headers.get("host", "")
        name, _, port = host.rpartition(":")
        if not port.isdecimal():
            name, port = host, "80"
        # Cookies ignore ports, so a page on another port of this machine is told apart by its origin.
        if name.lower() not in _LOOPBACK or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("CLMTracing answers only its own pages on localhost.", 403)
        if request.scope["path"] == _HEALTH_ROUTE:
            return None
        cookie = f"clmtracing-{port}"
        if "token" in request.query_params and self._tokens.accept(request.query_params["token"]):
            # The token leaves the address bar, and so stays out of the history and of screenshots.
            response = RedirectResponse(request.url.remove_query_params("token"), 303)
            response.set_cookie(cookie, self._tokens.launch, httponly=True, samesite="lax")
            return response
        if self._tokens.accept(request.cookies.get(cookie, "")):
            return None
        return PlainTextResponse("Open the link that `clmtracing app` printed: it carries the launch token.", 403)
