"""An HTTP client for a server that may be slow, broken or hostile."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import anyio
import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal

from clmtracing.errors import SuspectError, explain
from clmtracing.tracing.suspects import Fatal, Refused, Stalled
from clmtracing.tracing.suspects.options import Connection

BUSY = {429, 503, 529}
_MAX_REDIRECTS = 3
_FIRST_BACKOFF_SECONDS = 0.5


class Response(NamedTuple):
    status: int
    headers: httpx.Headers
    text: str


class Client:
    def __init__(self, options: Connection, http: httpx.AsyncClient, portal: BlockingPortal) -> None:
        self.options, self._http, self._portal = options, http, portal
        self._deadline = time.monotonic() + options.total_time
        self._sent: deque[float] = deque()
        self.requests = 0

    def request(self, url: httpx.URL, body: object = None, headers: Mapping[str, str] | None = None) -> str:
        """GET, or POST `body` as JSON. Gives the text of a successful reply."""
        if headers is None:
            headers = {"Authorization": f"Bearer {self.options.secret}"} if self.options.secret else {}
        attempt = 0
        while True:
            pause, last = _FIRST_BACKOFF_SECONDS * 2**attempt, attempt == self.options.retries
            try:
                response = self._follow(url, body, headers)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                message = f"{shown(url)} cannot be reached: {self._hide(explain(error))[:300]}."
                if isinstance(error, httpx.ConnectError) and self.requests == 1:
                    raise Fatal(message) from None
                if last or body is None:
                    raise SuspectError(message) from None
            else:
                if response.status < 300:
                    return response.text
                # A GET only looks for a route, and some servers answer an unknown one with 500, or hang up.
                if last or not (response.status in BUSY or (body is not None and _may_pass(response.status))):
                    raise Refused(_describe(url, response), response.status)
                pause = max(pause, _retry_after(response.headers))
                if time.monotonic() + pause > self._deadline:
                    raise Fatal(f"{_describe(url, response)} Waiting {pause:.0f} s would pass the time limit.")
            time.sleep(pause)
            attempt += 1

    def _follow(self, url: httpx.URL, body: object, headers: Mapping[str, str]) -> Response:
        for _ in range(_MAX_REDIRECTS + 1):
            self._take_turn()
            response = self._portal.call(self._exchange, url, body, headers)
            if not 300 <= response.status < 400 or "location" not in response.headers:
                return response
            target = url.join(response.headers["location"])
            upgrade = (url.scheme, url.port, target.scheme, target.port) == ("http", None, "https", None)
            if target.host != url.host or not (upgrade or (target.scheme, target.port) == (url.scheme, url.port)):
                raise Refused(
                    f"{shown(url)} redirects to another host, {self._hide(shown(target))[:200]}. Neither key nor "
                    "trigger follows: if that is the suspect, trace its URL.",
                    response.status,
                )
            url = target
        raise Refused(f"{shown(url)} redirects in a loop.", response.status)

    def _take_turn(self) -> None:
        if self.requests >= self.options.max_requests:
            raise Fatal(f"The budget of {self.options.max_requests} requests ran out before a verdict.")
        self.requests += 1
        # A sliding window lets a short trace run at full speed.
        burst = max(1, int(self.options.per_minute))
        ready = self._sent.popleft() + 60 * burst / self.options.per_minute if len(self._sent) >= burst else 0
        if max(ready, time.monotonic()) >= self._deadline:
            raise Fatal(f"The time limit of {self.options.total_time:g} s ran out before a verdict.")
        time.sleep(max(0, ready - time.monotonic()))
        self._sent.append(time.monotonic())

    async def _exchange(self, url: httpx.URL, body: object, headers: Mapping[str, str]) -> Response:
        # httpx times each read apart, which a dripping server resets for ever. Cancelling bounds the whole exchange.
        allowed, data = min(self.options.timeout, self._deadline - time.monotonic()), bytearray()
        with anyio.move_on_after(allowed):
            async with self._http.stream("GET" if body is None else "POST", url, json=body, headers=headers) as reply:
                async for chunk in reply.aiter_raw():  # Raw, so that a compressed reply cannot swell past the cap.
                    data += chunk
                    if len(data) > self.options.max_reply_bytes:
                        raise Stalled(
                            f"{shown(url)} sent more than {self.options.max_reply_bytes:,} bytes in one reply."
                        )
                return Response(reply.status_code, reply.headers, self._hide(data.decode("utf-8-sig", "replace")))
        raise Stalled(f"{shown(url)} timed out: it did not finish a reply in {allowed:.3g} s.")

    def _hide(self, text: str) -> str:
        """Servers quote a key back in their errors. A very short one is a placeholder that any word may contain."""
        return text.replace(self.options.secret, "[key]") if len(self.options.secret) >= 6 else text


@contextmanager
def open_client(options: Connection) -> Iterator[Client]:
    http = httpx.AsyncClient(timeout=None, headers={"Accept-Encoding": "identity"})
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(http):
        yield Client(options, http, portal)


def shown(url: httpx.URL) -> str:
    """The URL without the parts that may hold a key."""
    return str(url.copy_with(username=None, password=None, userinfo=b"", query=None, fragment=None))


def _may_pass(status: int) -> bool:
    return status in {408, 409} or (status >= 500 and status != 501)


def _retry_after(headers: httpx.Headers) -> float:
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    return 0.0


def _describe(url: httpx.URL, response: Response) -> str:
    cause = "refused the API key, or needs one" if response.status in {401, 403} else "answered with an error"
    detail = "an HTML page" if response.text.lstrip().startswith("<") else " ".join(response.text.split())[:300]
    return f"{shown(url)} {cause} (HTTP {response.status}{': ' if detail else ''}{detail})."
