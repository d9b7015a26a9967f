"""From a URL as people paste it to an endpoint that can be asked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from clmtracing.errors import SuspectError
from clmtracing.tracing.suspects import openai
from clmtracing.tracing.suspects.client import open_client
from clmtracing.tracing.suspects.client import shown as shown
from clmtracing.tracing.suspects.endpoint import Endpoint, Server
from clmtracing.tracing.suspects.options import Connection

_ROUTE = re.compile(r"(/v1)?((/chat)?/completions|/models)?/*$")


def as_url(text: str) -> httpx.URL | None:
    """None for what is not meant as a URL: a folder or a hub name."""
    if "://" not in text:
        return None
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL as error:
        raise SuspectError(f"The suspect's URL is not valid: {error}.") from None
    if url.scheme not in {"http", "https"} or not url.host:
        raise SuspectError("A suspect's URL starts with http:// or https://, and names a host.")
    return url


@contextmanager
def connect(url: httpx.URL, options: Connection, max_tokens: int) -> Iterator[Endpoint]:
    with open_client(options) as client:
        yield openai.connect(
            Server(client, url.copy_with(path=_ROUTE.sub("", url.path, count=1) or "/"), url, max_tokens)
        )
