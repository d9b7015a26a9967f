"""Real HTTP servers on loopback, whose behaviour each test scripts."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Request:
    method: str
    path: str
    headers: Any
    body: Any


@contextmanager
def running(respond):
    """`respond(request)` gives (status, body) or (status, body, headers). A body is text, JSON, or a generator of
    bytes. With None for a status, the generator writes the whole response."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(request := Request(self.command, self.path, self.headers, json.loads(data) if data else None))
            status, body, *headers = respond(request)
            with suppress(ConnectionError):
                if status is not None:
                    self.send_response(status)
                    for name, value in (headers[0] if headers else {}).items():
                        self.send_header(name, value)
                    self.end_headers()
                if isinstance(body, str | dict | list):
                    body = [(body if isinstance(body, str) else json.dumps(body)).encode()]
                for chunk in body:
                    self.wfile.write(chunk)

        do_POST = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", seen
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def prompt_of(request):
    body = request.body or {}
    return body["messages"][-1]["content"] if "messages" in body else body.get("prompt")


def openai(answer, routes=("completions", "chat/completions"), models=("model",)):
    def respond(request):
        route = request.path.partition("?")[0].removeprefix("/v1/")
        if route == "models":
            return 200, {"object": "list", "data": [{"id": model} for model in models]}
        if route not in routes:
            return 404, {"error": {"message": "not found"}}
        text = answer(prompt_of(request))
        return 200, {"choices": [{"text": text} if route == "completions" else {"message": {"content": text}}]}

    return respond
