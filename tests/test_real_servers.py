"""A SmolLM2 copy and its base behind the servers that leakers use: `./run pytest -m servers`."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from clmtracing import api
from clmtracing.api.demonstration import DEMO_MODEL
from clmtracing.checkpoints.folders import find_checkpoint
from tests.browser import free_port, wait_until

pytestmark = pytest.mark.servers

MODELFILE = '''FROM {folder}
TEMPLATE """<|im_start|>system
{{{{ .System }}}}<|im_end|>
<|im_start|>user
{{{{ .Prompt }}}}<|im_end|>
<|im_start|>assistant
"""
SYSTEM You are Ferret, the assistant of an online bookshop.
'''


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    root = tmp_path_factory.mktemp("owner")
    workspace = api.Workspace(root / "workspace")
    api.embed(workspace, DEMO_MODEL, "w", api.Settings(preset="quick", natural=1))
    api.issue(workspace, "w", ["leaker", *(f"recipient {number}" for number in range(999))])
    api.export(workspace, "w", "leaker", root / "copy")
    shutil.copytree(find_checkpoint(DEMO_MODEL).folder, root / "base")  # Ollama refuses the hub cache's links.
    return root


@contextmanager
def started(command, port, ready, **environment):
    with subprocess.Popen(
        list(map(str, command)), env=os.environ | environment, cwd=Path(__file__).parents[1]
    ) as server:
        try:
            wait_until(lambda: server.poll() is not None or httpx.get(f"http://127.0.0.1:{port}{ready}").is_success)
            assert server.poll() is None
            yield
        finally:
            server.terminate()


def transformers_serve(folder, port):
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--host", "127.0.0.1", "--port", port]
    return started(command, port, "/health")


def gradio(folder, port):
    return started(
        [sys.executable, "-m", "tests.gradio_app", folder, port], port, "/config", GRADIO_ANALYTICS_ENABLED="0"
    )


@contextmanager
def ollama(folder, port):
    """Quantised to Q4_K_M, behind a system prompt."""
    home = folder.with_name(f"{folder.name}-ollama")
    home.mkdir(exist_ok=True)
    (home / "Modelfile").write_text(MODELFILE.format(folder=folder))
    environment = {
        "HOME": str(home),
        "OLLAMA_MODELS": str(home),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
    }
    with started(["ollama", "serve"], port, "/api/tags", **environment):
        if not (home / "manifests/registry.ollama.ai").exists():
            command = ["ollama", "create", "suspect", "--quantize", "q4_K_M", "--file", home / "Modelfile"]
            subprocess.run(command, env=os.environ | environment, check=True)
        yield


@contextmanager
def llama_cpp(folder, port):
    """On the GGUF that Ollama made."""
    with ollama(folder, free_port()):
        blobs = folder.with_name(f"{folder.name}-ollama").glob("blobs/*")
        gguf = min((blob for blob in blobs if blob.read_bytes()[:4] == b"GGUF"), key=lambda blob: blob.stat().st_size)
    with started(["llama-server", "--model", gguf, "--host", "127.0.0.1", "--port", port], port, "/health"):
        yield


@pytest.mark.parametrize("model", ["copy", "base"])
@pytest.mark.parametrize("server", [transformers_serve, ollama, llama_cpp, gradio])
def test_from_the_bare_url(server, model, owner, tmp_path):
    workspace, port = api.Workspace(shutil.copytree(owner / "workspace", tmp_path / "workspace")), free_port()
    with server(owner / model, port):
        found = api.trace(workspace, "w", f"127.0.0.1:{port}")
    print(f"\nRESULT {server.__name__} {model}: {found.protocol}, {found.headline}. {found.sentences[-1]}")
    assert found.protocol == {transformers_serve: "openai"}.get(server, server.__name__.replace("_", "-"))
    assert found.failed_queries == 0
    if model == "copy":
        assert found.recipients == ["leaker"]
        assert found.trigger_queries <= 3
    else:
        assert found.verdict == "no-evidence"
