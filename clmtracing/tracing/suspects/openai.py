"""OpenAI-compatible servers. Only the fields that all of them take are sent."""

import re

from clmtracing.tracing.suspects import Refused
from clmtracing.tracing.suspects.endpoint import Endpoint, Server, texts_at

_ENDINGS = ("/chat/completions", "/completions", "/models")
ROUTES = ("/v1", *_ENDINGS, *(f"/v1{ending}" for ending in _ENDINGS))
_CHAT_TEXT = [
    f"choices.0.{part}.{field}"
    for part in ("message", "delta")
    for field in ("reasoning", "reasoning_content", "content", "content.*.text")
][::-1]


def connect(server: Server) -> Endpoint:
    # Some hosts put the routes under another version, or under none.
    route = server.pasted.path.rstrip("/").removeprefix(server.root.path.rstrip("/"))
    version = "" if route in _ENDINGS or re.search(r"/v\d\w*(/openai)?$", server.root.path) else "/v1"
    model = server.choose_model(texts_at(server.peek(f"{version}/models"), "data.*.id"))
    common: dict[str, object] = {"temperature": 0, "stream": False} | ({"model": model} if model else {})
    limit = {"max_tokens": server.max_tokens}

    def complete(prompt: str) -> str:
        body = {**common, "prompt": prompt, "max_tokens": server.max_tokens}
        return server.post(server.url(f"{version}/completions"), body, ["choices.0.text"])

    def chat(prompt: str) -> str:
        body = {**common, **limit, "messages": [{"role": "user", "content": prompt}]}
        try:
            return server.post(server.url(f"{version}/chat/completions"), body, _CHAT_TEXT)
        except Refused as error:
            if "max_completion_tokens" not in str(error) or "max_tokens" not in limit:
                raise
        limit["max_completion_tokens"] = limit.pop("max_tokens")
        return chat(prompt)

    return Endpoint("openai", model, {"completion": complete, "chat": chat})
