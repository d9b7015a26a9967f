"""Hugging Face's Text Generation Inference."""

from clmtracing.tracing.suspects import openai
from clmtracing.tracing.suspects.endpoint import Endpoint, Server, texts_at

ROUTES = ("/generate", "/generate_stream", "/info")


def recognise(server: Server) -> bool:
    return bool(texts_at(server.peek("/info"), "model_id"))


def connect(server: Server) -> Endpoint:
    # It refuses a temperature of 0.
    parameters = {"do_sample": False, "max_new_tokens": server.max_tokens, "return_full_text": False}

    def complete(prompt: str) -> str:
        body = {"inputs": prompt, "parameters": parameters}
        return server.post(server.url("/generate"), body, ["generated_text", "0.generated_text"])

    model = next(iter(texts_at(server.peek("/info"), "model_id")), None)
    return Endpoint("tgi", model, {"completion": complete, "chat": openai.connect(server).askers["chat"]})
