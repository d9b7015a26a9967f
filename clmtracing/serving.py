"""A small OpenAI-compatible server on loopback, to try a trace against. It is not meant for real traffic."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from clmtracing.checkpoints.generation import generate_text
from clmtracing.checkpoints.loading import Model
from clmtracing.errors import explain


class _Request(BaseModel):
    prompt: str = ""
    messages: list[dict[str, str]] = []
    max_tokens: int = Field(64, ge=1, le=512)


@contextmanager
def serve(model: Model, port: int = 0) -> Iterator[str]:
    """Serve until the block ends, and yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            found = self.path == "/v1/models"
            self._send(200 if found else 404, {"data": [{"id": "model"}]} if found else {"error": "no such route"})

        def do_POST(self) -> None:
            try:
                request = _Request.model_validate_json(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            except ValidationError as error:
                return self._send(400, {"error": explain(error)})
            if self.path == "/v1/completions" and request.prompt:
                tokens = model.prompter.raw(request.prompt)
            elif self.path == "/v1/chat/completions" and request.messages and model.prompter.tokenizer.chat_template:
                tokens = model.prompter.conversation(request.messages)
            else:
                return self._send(404, {"error": "no such route for this model, or nothing to answer"})
            (text,) = generate_text(model, [tokens], request.max_tokens)
            choice = {"text": text} if request.prompt else {"message": {"role": "assistant", "content": text}}
            return self._send(200, {"model": "model", "choices": [{"index": 0, **choice}]})

        def _send(self, status: int, document: object) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, format: str, *args: Any) -> None:
            """Requests are not logged."""

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
