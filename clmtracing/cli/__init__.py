"""The `clmtracing` command."""

import os
import signal
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from clmtracing.cli import copies, tracing, watermarks, workspace
from clmtracing.cli.shell import app, printable
from clmtracing.errors import EXPECTED, explain

__all__ = ["copies", "main", "tracing", "watermarks", "workspace"]


def main(arguments: Sequence[str] | None = None) -> int:
    # The libraries' own bars and advice would bury our one-line errors.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Being terminated then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments)
    except KeyboardInterrupt:
        return _fail("Interrupted. Nothing half-written was kept.", 130)
    except CycloptsError as error:
        return _fail(explain(error), 2)
    except BrokenPipeError:
        return 1
    except EXPECTED as error:
        return _fail(explain(error), 1)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return status
