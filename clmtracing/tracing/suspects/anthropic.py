"""The Anthropic Messages API."""

from clmtracing.tracing.suspects.endpoint import Endpoint, Server, texts_at

ROUTES = ("/v1/messages",)
_TEXT = ["content.*.text", "content.*.thinking", "delta.text", "delta.thinking", "content", "message.content"]


def connect(server: Server) -> Endpoint:
    key = server.client.options.secret
    headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    model = server.choose_model(texts_at(server.peek("/v1/models", headers), "data.*.id"))

    def chat(prompt: str) -> str:
        body = {"max_tokens": server.max_tokens, "temperature": 0, "messages": [{"role": "user", "content": prompt}]}
        return server.post(server.url("/v1/messages"), body | ({"model": model} if model else {}), _TEXT, headers)

    return Endpoint("anthropic", model, {"chat": chat})
