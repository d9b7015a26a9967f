"""Servers that follow each protocol's docs, quirks included. Each takes `answer(prompt)` and gives a responder."""

import json

from tests.servers import prompt_of

NOT_FOUND = (404, {"error": "not found"})


def events(*documents, end=b""):
    lines = (f"event: message\r\ndata: {json.dumps(document)}\r\n\r\n".encode() for document in documents)
    return 200, iter([b": keep-alive\r\n\r\n", *lines, end]), {"Content-Type": "text/event-stream"}


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _served(routes):
    return lambda request: routes.get(f"{request.method} {request.path}", lambda *_: NOT_FOUND)(request.body, request)


def _fixed(document):
    return lambda body, request: (200, document)


def vllm_reasoning(answer):
    """Chat only, with a null `content`, a model name that is required and a default of 16 tokens."""

    def chat(body, request):
        if body.get("model") != "org/model":
            return 404, {"object": "error", "message": "The model does not exist."}
        text = answer(prompt_of(request))[: body.get("max_tokens", 16) * 4]
        return 200, {"choices": [{"message": {"content": None, "reasoning": text}}]}

    return _served({"GET /v1/models": _fixed({"data": [{"id": "org/model"}]}), "POST /v1/chat/completions": chat})


def strict_streaming_chat(answer):
    """Refuses `max_tokens` and unknown fields, and streams whatever it is told."""

    def chat(body, request):
        if "max_tokens" in body:
            return 400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}}
        if set(body) - {"model", "messages", "temperature", "stream", "max_completion_tokens"}:
            return 422, {"detail": "Unexpected fields"}
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(answer(prompt_of(request))))]
        return events(*({"choices": [{"delta": delta}]} for delta in deltas), {"choices": []}, end=b"data: [DONE]\n\n")

    return _served({"POST /v1/chat/completions": chat})


def lm_studio(answer):
    """Answers an unknown route with an error under HTTP 200, and lists its embedding model too."""

    def respond(request):
        if request.path == "/v1/models":
            return 200, {"data": [{"id": "coder"}, {"id": "text-embedding-nomic-embed-text-v1.5"}]}
        if request.path == "/v1/completions" and request.body["model"] == "coder":
            return 200, {"choices": [{"text": answer(request.body["prompt"])}]}
        return 200, {"error": f"Unexpected endpoint or method. ({request.method} {request.path})"}

    return respond


def llama_cpp(answer):
    """Is loading at first, and repeats the prompt in a field of its own."""
    loading = [(503, {"error": {"code": 503, "message": "Loading model"}})]

    def complete(body, request):
        assert body["n_predict"] > 0
        assert (body["repeat_penalty"], body["cache_prompt"]) == (1, False)
        return 200, {"content": answer(body["prompt"]), "prompt": body["prompt"]}

    served = _served({"GET /props": _fixed({"default_generation_settings": {}}), "POST /completion": complete})
    return lambda request: loading.pop() if loading else served(request)


def ollama(answer):
    """Streams NDJSON, and its chat route fails under HTTP 200."""

    def generate(body, request):
        assert (body["model"], body["raw"], body["options"]["repeat_penalty"]) == ("coder:latest", True, 1)
        return 200, "".join(json.dumps({"response": piece}) + "\n" for piece in [*pieces(answer(body["prompt"])), ""])

    return _served(
        {
            "GET /api/tags": _fixed({"models": [{"name": "coder:latest"}]}),
            "POST /api/generate": generate,
            "POST /api/chat": _fixed({"error": "model runner has unexpectedly stopped"}),
        }
    )


def tgi(answer):
    def generate(body, request):
        if body["parameters"].get("temperature") == 0:
            return 422, {"error": "Input validation error: `temperature` must be strictly positive"}
        return 200, {"generated_text": answer(body["inputs"])}

    return _served({"GET /info": _fixed({"model_id": "org/coder", "version": "3.3.6"}), "POST /generate": generate})


def tabby(answer):
    def complete(body, request):
        if "segments" not in body:
            return 400, "empty prompt from completion request"
        return 200, {"id": "1", "choices": [{"index": 0, "text": answer(body["segments"]["prefix"]).split("\n\n")[0]}]}

    return _served(
        {
            "GET /v1/health": _fixed({"model": "Coder", "device": "cpu", "arch": "x86_64", "cpu_info": "x"}),
            "POST /v1/completions": complete,
            "POST /v1/chat/completions": lambda body, request: (501, ""),
        }
    )


def anthropic(answer):
    """Wants its own headers, and is overloaded once."""
    overloaded = [(529, {"type": "error", "error": {"type": "overloaded_error"}})]

    def messages(body, request):
        assert body["model"] == "coder"
        assert body["max_tokens"] > 0
        blocks = [{"type": "text", "text": piece} for piece in pieces(answer(prompt_of(request)))]
        return overloaded.pop() if overloaded else (200, {"type": "message", "content": blocks})

    served = _served({"GET /v1/models": _fixed({"data": [{"id": "coder"}]}), "POST /v1/messages": messages})
    allowed = lambda headers: headers["x-api-key"] == "sk-test-key" and headers["anthropic-version"]  # noqa: E731
    return lambda request: served(request) if allowed(request.headers) else (401, {"error": {"message": "no key"}})


def anthropic_streaming(answer):
    def messages(body, request):
        deltas = [
            {"type": "content_block_delta", "delta": {"text": text}} for text in pieces(answer(prompt_of(request)))
        ]
        return events({"type": "message_start", "message": {"content": []}}, *deltas, {"type": "message_stop"})

    return _served({"POST /v1/messages": messages})


def gradio(answer):
    """Takes a further input with a default, and sends the whole output so far in each event."""
    said = {}
    parameters = [{"component": "Textbox"}, {"component": "Slider", "parameter_default": 64}]
    functions = {"/respond": {"parameters": parameters, "returns": [{}]}, "/clear": {"parameters": [], "returns": []}}

    def call(body, request):
        assert body["data"][1] == 64
        said["text"] = answer(body["data"][0])
        return 200, {"event_id": "abc123"}

    return _served(
        {
            "GET /gradio_api/info": _fixed({"named_endpoints": functions}),
            "POST /gradio_api/call/respond": call,
            "GET /gradio_api/call/respond/abc123": lambda *_: events([said["text"][:9]], None, [said["text"], None]),
        }
    )


SERVERS = {
    vllm_reasoning: ("openai", "/v1/chat/completions"),
    strict_streaming_chat: ("openai", "/v1/"),
    lm_studio: ("openai", "/v1"),
    llama_cpp: ("llama-cpp", "/completion"),
    ollama: ("ollama", "/api/generate"),
    tgi: ("tgi", "/generate"),
    tabby: ("tabby", "/v1/completions"),
    anthropic: ("anthropic", "/v1/messages"),
    anthropic_streaming: ("anthropic", "/v1"),
    gradio: ("gradio", "/gradio_api/call/respond"),
}
"""Each server's protocol, and a route that a user might paste."""
