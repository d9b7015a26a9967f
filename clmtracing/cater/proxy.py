"""An OpenAI-compatible proxy that marks its upstream's replies.

A condition can depend on what follows a word, and code is rewritten only once it is whole. So a streamed reply is
collected first, and then sent on in the same events, with all of a choice's text in the first of them.
"""

import gc
import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from clmtracing.errors import CLMTracingError

MAX_REQUEST_BYTES = 32_000_000
_TIMEOUT = httpx.Timeout(600, connect=10)
_NOT_PASSED = {
    "host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "proxy-authorization",
    "content-length", "accept-encoding", "content-encoding", "date", "server", "etag",
}  # fmt: skip
_TEXT_FIELDS = ("text", "content", "reasoning", "reasoning_content")
_EVENT_DATA = re.compile(r"^data: ?(\{.*)$", re.MULTILINE)


def proxy_app(upstream: httpx.URL, mark: Callable[[str, str], str], customer_header: str | None) -> Starlette:
    """`mark` takes a reply and its customer. Any route but these three would give out unmarked text, and is refused."""
    client, turns = (
        httpx.AsyncClient(timeout=_TIMEOUT, limits=httpx.Limits(max_connections=None)),
        anyio.CapacityLimiter(1),
    )
    root = upstream.path.rstrip("/") or "/v1"

    async def forward(request: Request) -> Response:
        named = request.headers.get(customer_header, "") if customer_header else ""
        if customer_header and not named and request.method == "POST":
            return _error(400, f"The request has no {customer_header} header.")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                return _error(413, f"A request has at most {MAX_REQUEST_BYTES // 10**6} MB.")
        url = upstream.copy_with(path=root + request.url.path.removeprefix("/v1")).copy_merge_params(request.url.query)
        try:
            headers = [pair for pair in request.headers.raw if pair[0].decode() not in _NOT_PASSED]
            reply = await client.request(request.method, url, content=bytes(body), headers=headers)
            content = reply.content
            if reply.is_success and request.method == "POST":
                customer = named.encode("latin-1").decode()  # Starlette reads a header's bytes as Latin-1.
                marking = partial(_marked, reply, lambda text: mark(text, customer))
                content = await anyio.to_thread.run_sync(marking, limiter=turns)
        except httpx.HTTPError:
            return _error(502, "The model's server cannot be reached.")
        except (CLMTracingError, UnicodeError):
            return _error(400, "The reply could not be marked for this customer.")
        except (ValueError, LookupError, TypeError, AttributeError):
            return _error(502, "The model's server did not answer in OpenAI's format.")
        return Response(content, reply.status_code, {k: v for k, v in reply.headers.items() if k not in _NOT_PASSED})

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        gc.freeze()  # Or now and then a reply would wait while every library's objects are looked over.
        async with client:
            yield

    posted = [Route(path, forward, methods=["POST"]) for path in ("/v1/completions", "/v1/chat/completions")]
    return Starlette(routes=[*posted, Route("/v1/models", forward)], lifespan=lifespan)


def _marked(reply: httpx.Response, mark: Callable[[str], str]) -> bytes:
    if not reply.headers.get("content-type", "").startswith("text/event-stream"):
        _mark_choices([document := reply.json()], mark)
        return json.dumps(document).encode()
    parts = _EVENT_DATA.split(reply.text.replace("\r\n", "\n"))
    _mark_choices(events := [json.loads(data) for data in parts[1::2]], mark)
    parts[1::2] = (f"data: {json.dumps(event)}" for event in events)
    return "".join(parts).encode()


def _mark_choices(documents: Sequence[Any], mark: Callable[[str], str]) -> None:
    holders = defaultdict(list)
    for document in documents:
        for number, choice in enumerate(document.get("choices") or []):
            if choice.get("logprobs"):  # They spell out the unmarked reply.
                choice["logprobs"] = None
            holder = choice.get("message") or choice.get("delta") or choice
            for field in (field for field in _TEXT_FIELDS if isinstance(holder.get(field), str)):
                holders[choice.get("index", number), field].append(holder)
    for (_, field), some in holders.items():
        whole = mark("".join(holder[field] for holder in some))
        for holder in some:
            holder[field], whole = whole, ""


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message, "type": "proxy_error"}}, status)
