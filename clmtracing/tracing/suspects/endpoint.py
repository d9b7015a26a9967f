"""What all protocols share: a route is a URL, a request body and the place of the text in the reply."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

from clmtracing.errors import SuspectError
from clmtracing.tracing.suspects import Fatal, Refused, Stalled
from clmtracing.tracing.suspects.client import BUSY, Client, shown

MAX_REPLY_CHARACTERS = 20_000


@dataclass(frozen=True)
class Server:
    """A server whose protocol is not known yet."""

    client: Client
    root: httpx.URL
    """The pasted URL, less any route that a protocol would add."""
    pasted: httpx.URL
    max_tokens: int
    _seen: dict[str, Any] = field(default_factory=dict)

    def url(self, route: str) -> httpx.URL:
        return self.root.copy_with(path=self.root.path.rstrip("/") + route)

    def peek(self, route: str, headers: Mapping[str, str] | None = None) -> Any:
        """The JSON at a route, or None where the server has nothing of the kind."""
        asked = f"{route} {sorted(headers or ())}"
        if asked not in self._seen:
            try:
                self._seen[asked] = json.loads(self.client.request(self.url(route), headers=headers))
            except (Fatal, Stalled):
                raise
            except (SuspectError, ValueError, RecursionError) as error:
                if isinstance(error, Refused) and error.status in BUSY:
                    raise Fatal(str(error)) from None
                self._seen[asked] = None
        return self._seen[asked]

    def post(self, url: httpx.URL, body: object, paths: Sequence[str], headers: Mapping[str, str] | None = None) -> str:
        """The text at any of `paths`, joined over the pieces of a streamed reply."""
        documents = read_documents(self.client.request(url, body, headers), url)
        for document in documents:
            if error := next(iter(dig(document, "error")), None):  # Some servers fail under HTTP 200.
                raise SuspectError(f"{shown(url)} answered with an error: {json.dumps(error)[:300]}")
        pieces = [piece for document in documents for path in paths for piece in dig(document, path)]
        if not pieces:
            raise SuspectError(f"The reply of {shown(url)} has no text at `{paths[0]}`.")
        return clean_reply("".join(piece for piece in pieces if isinstance(piece, str)))

    def choose_model(self, listed: Sequence[str]) -> str | None:
        """Guessing among several could clear a suspect by asking the wrong model."""
        listed = [name for name in listed if "embed" not in name.lower()] or listed
        if self.client.options.model or len(listed) <= 1:
            return self.client.options.model or next(iter(listed), None)
        raise SuspectError(f"The server has {len(listed)} models; choose one with --model: {', '.join(listed)[:600]}")


@dataclass(frozen=True)
class Endpoint:
    protocol: str
    model: str | None
    askers: Mapping[str, Callable[[str], str]]

    @property
    def routes(self) -> list[str]:
        return list(self.askers)

    def ask(self, prompt: str, route: str) -> str:
        return self.askers[route](prompt)


def clean_reply(text: str) -> str:
    """JSON can spell half of a surrogate pair, which nothing downstream could store."""
    return text[:MAX_REPLY_CHARACTERS].encode(errors="replace").decode()


def read_documents(text: str, url: httpx.URL) -> list[Any]:
    """The JSON values of a reply: one, or those of an NDJSON or server-sent event stream."""
    with suppress(ValueError, RecursionError):
        return [json.loads(text)]
    documents = []
    for line in re.split(r"[\r\n]+", text):
        with suppress(ValueError, RecursionError):
            documents.append(json.loads(line.removeprefix("data:")))
    if not documents or text.lstrip().startswith("<"):
        kind = (
            "an HTML page" if text.lstrip().startswith("<") else "text that is not JSON" if text else "an empty reply"
        )
        raise SuspectError(f"{shown(url)} is not a model's API: it answered with {kind}.")
    return documents


def dig(value: Any, path: str) -> list[Any]:
    """The values at a dotted path, in which a number indexes a list and `*` takes every item."""
    values = [value]
    for step in filter(None, path.split(".")):
        values = [child for parent in values for child in _children(parent, step)]
    return values


def texts_at(value: Any, path: str) -> list[str]:
    return [clean_reply(found) for found in dig(value, path) if isinstance(found, str)]


def _children(parent: Any, step: str) -> list[Any]:
    if isinstance(parent, dict):
        return [parent[step]] if step in parent else []
    if isinstance(parent, list):
        with suppress(ValueError, IndexError):
            return parent if step == "*" else [parent[int(step)]]
    return []
