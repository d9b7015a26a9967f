"""From a URL as people paste it to the endpoints that it may be, the likeliest first."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType

import httpx

from clmtracing.errors import SuspectError
from clmtracing.tracing.suspects import anthropic, gradio, llama_cpp, ollama, openai, tabby, template, tgi
from clmtracing.tracing.suspects.client import Client
from clmtracing.tracing.suspects.endpoint import Endpoint, Server

# llama.cpp comes before Ollama because it imitates Ollama's list of models.
_RECOGNISABLE = {"llama-cpp": llama_cpp, "ollama": ollama, "tgi": tgi, "tabby": tabby, "gradio": gradio}
_PROTOCOLS = {"openai": openai, "anthropic": anthropic, **_RECOGNISABLE}
# What tells a host from the owner in a hub name: a port, an address, or a domain.
_HOST = re.compile(r"(localhost|[^/]+:\d+|\d+(\.\d+){3}|\[[\da-f:]+\]|([\w-]+\.)+[a-z]{2,})([/?#].*)?", re.IGNORECASE)


def as_url(text: str) -> httpx.URL | None:
    """None for what is not meant as a URL: a folder or a hub name."""
    text = text.strip()
    bare = "://" not in text
    if bare and (not _HOST.fullmatch(text) or text.startswith((".", "~")) or Path(text[:200]).exists()):
        return None
    try:
        url = httpx.URL(f"http://{text}" if bare else text)
    except httpx.InvalidURL as error:
        raise SuspectError(f"The suspect's URL is not valid: {error}.") from None
    if url.scheme not in {"http", "https"} or not url.host or (url.port or 0) > 65535:
        raise SuspectError("A suspect's URL starts with http:// or https://, and names a host and a port below 65536.")
    # A guess must not send a key or a trigger across the internet in the clear.
    return httpx.URL(f"https://{text}") if bare and (url.port == 443 or not _is_nearby(url.host)) else url


def candidates(client: Client, url: httpx.URL, max_tokens: int) -> Iterator[Callable[[], Endpoint]]:
    """Only GET requests are made here. Whoever takes a candidate tries it with a harmless prompt."""
    path, options = re.sub(r"(/gradio_api)/call/.*", r"\1", url.path).rstrip("/"), client.options
    known = [(route, protocol) for protocol in _PROTOCOLS.values() for route in protocol.ROUTES if path.endswith(route)]
    route, hinted = max(known, key=lambda pair: len(pair[0]), default=("", None))
    # A final /api may be where the server is mounted, or the start of Ollama's own routes.
    for root in dict.fromkeys([path.removesuffix(route), path.removesuffix(route or "/api")]):
        server = Server(client, url.copy_with(path=root or "/"), url, max_tokens)
        if options.template:
            yield partial(template.connect, server)
            return
        if options.protocol != "auto":
            yield partial(_PROTOCOLS[options.protocol].connect, server)
            continue
        for protocol in _in_order(server, hinted):
            yield partial(protocol.connect, server)


def _in_order(server: Server, hinted: ModuleType | None) -> Iterator[ModuleType]:
    # Many servers have OpenAI's routes beside their own, so only another protocol's route settles the matter.
    found = hinted if hinted is not openai else None
    found = found or next((protocol for protocol in _RECOGNISABLE.values() if protocol.recognise(server)), None)
    yield from [found, openai] if found else [openai, anthropic, tabby, llama_cpp, tgi, ollama]


def _is_nearby(host: str) -> bool:
    with suppress(ValueError):
        return not ipaddress.ip_address(host).is_global
    return "." not in host or host.endswith((".local", ".localhost", ".internal"))
