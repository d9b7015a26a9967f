"""What all commands share: the common options, progress on stderr and the report on stdout."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter
from pydantic_core import to_jsonable_python
from rich import progress as bars
from rich.console import Console

from clmtracing.listening import Listener
from clmtracing.progress import Progress, Update
from clmtracing.workspace.store import Workspace

app = App(
    name="clmtracing",
    help="Give every recipient of a code model a copy with its own watermark, and trace a leak back to them.",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_value",
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
)

Device = Annotated[str, Parameter(help="auto, cpu, mps, cuda or cuda:N.")]
Ray = Annotated[str | None, Parameter(help="Train on the Ray cluster at this address: `auto`, or HOST:PORT.")]
ListenerOptions = Annotated[Listener | None, Parameter(name="*", group="Listening")]
Flag = Annotated[bool, Parameter(negative=())]


@Parameter(name="*", group="Common options")
@dataclass(frozen=True, kw_only=True)
class Common:
    workspace: Path | None = None
    """The workspace. By default CLMTRACING_WORKSPACE, or else your data folder."""
    json: Flag = False
    """Print one JSON object."""

    def open(self) -> Workspace:
        return Workspace(self.workspace)

    def report(self, result: object, *lines: str) -> None:
        """Print the result as JSON; or else the lines; or, with no lines, its fields."""
        data = to_jsonable_python(result)
        if self.json:
            print(json.dumps(data, indent=2), flush=True)
        else:
            print("\n".join(map(printable, lines or _outline(data))), flush=True)


COMMON = Common()


def printable(text: str) -> str:
    """Names and replies must not reach a terminal as control sequences."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _outline(data: dict[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in data.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{name}:"
            yield from _outline(value, f"{indent}  ")
        elif isinstance(value, list) and value:
            yield f"{indent}{name}:"
            yield from (f"{indent}  {json.dumps(item, ensure_ascii=False)}" for item in value)
        elif value not in (None, [], {}):
            yield f"{indent}{name}: {f'{value:.4g}' if isinstance(value, float) else value}"


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A live bar on a terminal; in a log, a line for each stage and each tenth of it."""
    console = Console(stderr=True)
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        task, shown = display.add_task("", total=None), ("", 0)

        def show(update: Update) -> None:
            nonlocal shown
            figures = "".join(f"  {name} {value:.3g}" for name, value in update.metrics.items())
            text = update.stage + (f" {update.done}/{update.total}" if update.total > 1 else "") + figures
            if update.stage != shown[0]:
                display.reset(task)
            display.update(task, description=text, completed=update.done, total=update.total)
            previous, shown = shown, (update.stage, 10 * update.done // max(10, update.total))
            if not console.is_terminal and shown != previous and update.total > 1:
                print(text, file=sys.stderr, flush=True)

        yield show
