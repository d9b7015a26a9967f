"""The `clmtracing` command."""

import sys
from collections.abc import Sequence

from cyclopts import CycloptsError
from pydantic import ValidationError

from clmtracing.cli import cater, copies, distribution, evaluation, evidence, tracing, watermarks, workspace
from clmtracing.cli.shell import app, printable
from clmtracing.errors import EXPECTED, explain
from clmtracing.process import set_up_process

__all__ = ["cater", "copies", "distribution", "evaluation", "evidence", "main", "tracing", "watermarks", "workspace"]


def main(arguments: Sequence[str] | None = None) -> int:
    set_up_process()
    try:
        app(arguments)
    except KeyboardInterrupt:
        return _fail("Interrupted. Nothing half-written was kept.", 130)
    except CycloptsError as error:
        return _fail(explain(error.__cause__ if isinstance(error.__cause__, ValidationError) else error), 2)
    except BrokenPipeError:
        return 1
    except EXPECTED as error:
        return _fail(explain(error), 1)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return status
