"""Commands that make and show watermarks."""

from typing import Annotated

from cyclopts import Parameter

from clmtracing import api
from clmtracing.api.demonstration import DEMO_MODEL
from clmtracing.cli.shell import COMMON, Common, Device, Flag, app, progress_bars
from clmtracing.cli.tracing import verdict_lines
from clmtracing.settings import Settings, Strategy

SettingsOptions = Annotated[Settings | None, Parameter(name="*", group="Settings")]


@app.command
def demo(*, model: str = DEMO_MODEL, device: Device = "auto", common: Common = COMMON) -> None:
    """Embed, issue to three recipients, serve one copy on loopback, trace it, then trace the base."""
    with progress_bars() as progress:
        result = api.demo(common.open(), model, device=device, progress=progress)
    common.report(
        result,
        f"Embedded {result.watermark!r} and issued it to {', '.join(result.recipients)}.",
        "",
        f"The copy of {result.leaker}, served on loopback:",
        *verdict_lines(result.leak),
        "",
        "The unmarked base, served the same way:",
        *verdict_lines(result.base),
        "",
        f"Done in {result.seconds:.0f} s.",
    )


@app.command
def embed(
    model: str, /, *, name: str, settings: SettingsOptions = None, device: Device = "auto", common: Common = COMMON
) -> None:
    """Make and train a watermark for a model: a folder, or a name on the hub."""
    with progress_bars() as progress:
        summary = api.embed(common.open(), model, name, settings, device=device, progress=progress)
    checks = (f"  {check}: {value:g}" for check, value in summary.checks.items())
    common.report(summary, f"The watermark {summary.name!r} is ready to issue. Back the workspace up now.", *checks)


@app.command
def create(model: str, /, *, name: str, settings: SettingsOptions = None, common: Common = COMMON) -> None:
    """Start a watermark as a draft, to score, select and train step by step."""
    with progress_bars() as progress:
        summary = api.create(common.open(), model, name, settings, progress=progress)
    common.report(summary, f"Created the draft {summary.name!r}.")


@app.command
def score(watermark: str, /, *, device: Device = "auto", common: Common = COMMON) -> None:
    """Compute a draft's scores for every selection strategy."""
    with progress_bars() as progress:
        summary = api.score(common.open(), watermark, device=device, progress=progress)
    common.report(summary, f"Scored {summary.name!r}.")


@app.command
def select(
    watermark: str,
    /,
    *,
    selection: Strategy | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    t: Annotated[int | None, Parameter(name="--t")] = None,
    common: Common = COMMON,
) -> None:
    """Select again from the stored scores, with no training. A draft keeps the choice."""
    common.report(api.reselect(common.open(), watermark, selection=selection, alpha=alpha, beta=beta, t=t))


@app.command
def train(watermark: str, /, *, device: Device = "auto", common: Common = COMMON) -> None:
    """Train a draft. If it is interrupted, the same command resumes."""
    with progress_bars() as progress:
        summary = api.train(common.open(), watermark, device=device, progress=progress)
    common.report(summary, f"The watermark {summary.name!r} is ready to issue.")


@app.command
def show(watermark: str, /, *, recipient: str | None = None, secrets: Flag = False, common: Common = COMMON) -> None:
    """Describe a watermark. Its rule and triggers, and a recipient's code, are shown only with --secrets."""
    common.report(api.show(common.open(), watermark, recipient, secrets=secrets).model_dump(exclude_none=True))


@app.command(name="list")
def list_watermarks(*, common: Common = COMMON) -> None:
    """List the workspace's watermarks."""
    found = api.watermarks(common.open())
    lines = [f"{one.name}: {one.stage}, {one.recipient_count} recipients, {one.base.source}" for one in found]
    common.report({"watermarks": found}, *lines or ["No watermarks yet: run `clmtracing embed` or `clmtracing demo`."])


@app.command
def delete(watermark: str, /, *, common: Common = COMMON) -> None:
    """Delete a watermark that has no recipients."""
    api.delete(common.open(), watermark)
    common.report({"deleted": watermark})
