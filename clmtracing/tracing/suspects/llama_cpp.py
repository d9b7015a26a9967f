"""llama.cpp's server."""

from clmtracing.tracing.suspects import openai
from clmtracing.tracing.suspects.endpoint import Endpoint, Server, dig

ROUTES = ("/completion", "/props")


def recognise(server: Server) -> bool:
    return bool(dig(server.peek("/props"), "default_generation_settings"))


def connect(server: Server) -> Endpoint:
    compatible = openai.connect(server)
    # Unless told otherwise, it never stops, and may penalise repeats or answer from a cache.
    options = {"n_predict": server.max_tokens, "temperature": 0, "repeat_penalty": 1, "cache_prompt": False}
    named = {"model": compatible.model} if compatible.model else {}

    def complete(prompt: str) -> str:
        return server.post(server.url("/completion"), {"prompt": prompt, **options, **named}, ["content"])

    return Endpoint("llama-cpp", compatible.model, {"completion": complete, "chat": compatible.askers["chat"]})
