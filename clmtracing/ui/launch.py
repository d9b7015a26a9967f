"""Starting the app."""

import os
import runpy
import socket
import threading
import tomllib
import webbrowser
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from clmtracing.errors import EXPECTED, CLMTracingError
from clmtracing.ui import session
from clmtracing.ui.guard import Guard, Tokens
from clmtracing.ui.widgets import show_error
from clmtracing.workspace.store import Workspace

_PACKAGE = Path(__file__).parents[1]
# A wheel holds app.py, pages/ and assets/ inside the package; a checkout holds them beside it.
SHELL = _PACKAGE / "shell" if (_PACKAGE / "shell").is_dir() else _PACKAGE.parent
_TOKENS = Tokens()


def guarded_app(main: Callable[[], None]) -> st.App:
    return st.App(main, middleware=[Middleware(Guard, _TOKENS)], lifespan=_announce, on_script_error=_explain)


def launch(workspace: Workspace, port: int, open_browser: bool) -> None:
    """Serve until interrupted."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise CLMTracingError(f"Port {port} is in use or not allowed: choose another with --port.") from error
    os.environ["CLMTRACING_WORKSPACE"] = str(workspace.folder)
    # Passed as overrides, so that no Streamlit settings of the user's own can loosen them.
    sections = tomllib.loads((SHELL / "assets/streamlit.toml").read_text(encoding="utf-8"))
    config = {f"{section}.{name}": value for section, values in sections.items() for name, value in values.items()}
    if open_browser:
        threading.Timer(1.0, webbrowser.open, [f"http://127.0.0.1:{port}/?token={_TOKENS.for_browser()}"]).start()
    app = guarded_app(runpy.run_path(str(SHELL / "app.py"))["main"])
    with suppress(KeyboardInterrupt):
        app.run(config=config | {"server.port": port})


@asynccontextmanager
async def _announce(app: st.App) -> AsyncIterator[None]:
    session.begin(Workspace())
    print(f"CLMTracing is at http://127.0.0.1:{st.get_option('server.port')}/?token={_TOKENS.launch}", flush=True)
    threading.Thread(target=_warm_up, daemon=True).start()
    yield


def _warm_up() -> None:
    """Tables and plots import slowly, so that happens before the first page that needs them."""
    for module in ("pandas", "pyarrow", "clmtracing.figures"):
        import_module(module)
    import_module("clmtracing.figures").training_curves([]).to_json()


def _explain(error: Exception) -> bool:
    if isinstance(error, EXPECTED):
        show_error(error)
    return isinstance(error, EXPECTED)
