"""A Gradio app, through its HTTP API. `gradio_client` is not used, since it would bypass the client's limits."""

import json
import re
from typing import Any

from clmtracing.errors import SuspectError
from clmtracing.tracing.suspects.endpoint import Endpoint, Server, clean_reply, dig, read_documents, texts_at

ROUTES = ("/gradio_api/info", "/gradio_api")
_PREFIXES = ("/gradio_api", "")  # Gradio 4 has none.
_MAX_DEPTH = 6


def recognise(server: Server) -> bool:
    return bool(_functions(server)[1])


def connect(server: Server) -> Endpoint:
    prefix, functions = _functions(server)
    takers = [name for name, spec in functions.items() if _prompt_slot(spec) is not None and dig(spec, "returns.0")]
    # An app has no models, so --model chooses among its functions.
    name = "/" + (server.choose_model(["/chat"] if "/chat" in takers else takers) or "").lstrip("/")
    if name not in takers:
        raise SuspectError(f"The Gradio app has no function {name} that takes text; it has: {', '.join(takers)[:300]}")
    spec, route = functions[name], f"{prefix}/call{name}"

    def chat(prompt: str) -> str:
        data = [next(iter(dig(parameter, "parameter_default")), None) for parameter in dig(spec, "parameters.*")]
        slot = _prompt_slot(spec) or 0
        multimodal = dig(spec, f"parameters.{slot}.component") == ["Multimodaltextbox"]
        data[slot] = {"text": prompt, "files": []} if multimodal else prompt
        event = server.post(server.url(route), {"data": data}, ["event_id"])
        if not re.fullmatch(r"[\w-]+", event):
            raise SuspectError("The Gradio app gave no usable event id.")
        url = server.url(f"{route}/{event}")
        stream = server.client.request(url)
        # Each event holds the whole output so far, so only the last one counts.
        outputs = [output for output in read_documents(stream, url) if output is not None]
        if re.search(r"^event: error", stream, re.MULTILINE) or not outputs:
            raise SuspectError(f"The Gradio app failed: {json.dumps(outputs[-1:])[:300]}")
        return clean_reply("\n".join(text for text in _texts(outputs[-1]) if text != prompt))

    return Endpoint("gradio", name, {"chat": chat})


def _functions(server: Server) -> tuple[str, dict[str, Any]]:
    for prefix in _PREFIXES:
        for functions in dig(server.peek(f"{prefix}/info"), "named_endpoints"):
            if isinstance(functions, dict):
                return prefix, functions
    return "", {}


def _prompt_slot(spec: Any) -> int | None:
    components = [texts_at(parameter, "component") for parameter in dig(spec, "parameters.*")]
    boxes = (["Textbox"], ["Multimodaltextbox"], ["Code"])
    return next((index for index, component in enumerate(components) if component in boxes), None)


def _texts(output: Any, depth: int = 0) -> list[str]:
    """Every text of an output, be it a string, a message or a whole chat history."""
    if isinstance(output, str):
        return [output]
    parts = dig(output, "*") + [part for field in ("content", "text", "value") for part in dig(output, field)]
    return [text for part in parts for text in _texts(part, depth + 1)] if depth < _MAX_DEPTH else []
