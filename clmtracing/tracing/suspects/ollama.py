"""Ollama's own API. Its OpenAI routes always apply the chat template, so they cannot send a raw prompt."""

from clmtracing.tracing.suspects.endpoint import Endpoint, Server, dig, texts_at

ROUTES = ("/api/generate", "/api/chat", "/api/tags")


def recognise(server: Server) -> bool:
    return bool(dig(server.peek("/api/tags"), "models"))


def connect(server: Server) -> Endpoint:
    model = server.choose_model(texts_at(server.peek("/api/tags"), "models.*.name"))
    options = {"num_predict": server.max_tokens, "temperature": 0, "repeat_penalty": 1}
    common = {"model": model, "stream": False, "options": options}

    def complete(prompt: str) -> str:
        return server.post(
            server.url("/api/generate"), {**common, "prompt": prompt, "raw": True}, ["response", "thinking"]
        )

    def chat(prompt: str) -> str:
        body = {**common, "messages": [{"role": "user", "content": prompt}]}
        return server.post(server.url("/api/chat"), body, ["message.content", "message.thinking"])

    return Endpoint("ollama", model, {"completion": complete, "chat": chat})
