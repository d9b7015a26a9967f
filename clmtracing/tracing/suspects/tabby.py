"""Tabby, whose completions have OpenAI's path and a schema of their own."""

from clmtracing.tracing.suspects import openai
from clmtracing.tracing.suspects.endpoint import Endpoint, Server, dig, texts_at

ROUTES = ("/v1/health",)


def recognise(server: Server) -> bool:
    return bool(dig(server.peek("/v1/health"), "cpu_info"))


def connect(server: Server) -> Endpoint:
    def complete(prompt: str) -> str:
        body = {"segments": {"prefix": prompt}, "temperature": 0}
        return server.post(server.url("/v1/completions"), body, ["choices.0.text"])

    model = next(iter(texts_at(server.peek("/v1/health"), "model")), None)
    return Endpoint("tabby", model, {"completion": complete, "chat": openai.connect(server).askers["chat"]})
