"""Commands that trace suspects."""

from typing import Annotated

from cyclopts import Parameter

from clmtracing import api
from clmtracing.cli.shell import COMMON, Common, Device, Flag, app, progress_bars
from clmtracing.tracing.suspects.options import Connection
from clmtracing.tracing.verdict import Verdict
from clmtracing.workspace.traces import Trace

ConnectionOptions = Annotated[Connection | None, Parameter(name="*", group="Connection")]


@app.command
def trace(
    watermark: str,
    suspect: str,
    /,
    *,
    connection: ConnectionOptions = None,
    all_triggers: Flag = False,
    spend_reserve: Flag = False,
    secrets: Flag = False,
    trust_remote_code: Flag = False,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Name the recipient behind a URL, a model folder or a hub model.

    Parameters
    ----------
    all_triggers
        Send every trigger, the reserve included, to measure the WSR. The suspect then knows them all.
    spend_reserve
        Let the trace use any trigger, even the last one that no suspect has seen.
    secrets
        Add the transcript, which holds triggers and codes, to the JSON.
    """
    with progress_bars() as progress:
        result = api.trace(
            common.open(),
            watermark,
            suspect,
            connection,
            all_triggers=all_triggers,
            spend_reserve=spend_reserve,
            trust_remote_code=trust_remote_code,
            device=device,
            progress=progress,
        )
    common.report(_shown(result, secrets), *verdict_lines(result))


@app.command
def traces(watermark: str, /, *, secrets: Flag = False, common: Common = COMMON) -> None:
    """List past traces, newest first."""
    found = api.traces(common.open(), watermark)
    lines = [f"{one.id}  {one.at}  {one.suspect}  {one.verdict}  {', '.join(one.recipients)}" for one in found]
    common.report({"traces": [_shown(one, secrets) for one in found]}, *lines or ["No traces yet."])


def verdict_lines(result: Verdict) -> list[str]:
    lines = [
        f"{result.verdict}{': ' if result.recipients else ''}{', '.join(result.recipients)}",
        f"  {result.explanation}",
    ]
    if result.recipients:
        lines.append(
            f"  The chance of an innocent recipient matching this well is under {result.false_accusation_bound:.1e}."
        )
    elif result.verdict == "inconclusive" and result.ownership_bound < 1:
        lines.append(f"  The chance of an unrelated model showing such signs is under {result.ownership_bound:.1e}.")
    lines += [f"  The typed code of {name}: WSR {wsr:.0%}" for name, wsr in result.typed_code_wsr.items()]
    if result.runner_up and result.verdict != "no-evidence":
        lines.append(f"  Best of the rest: {result.runner_up.recipient}, with a bound of {result.runner_up.bound:.2g}.")
    counts = f"{result.queries} queries, {result.trigger_queries} with a trigger, {result.failed_queries} failed"
    return [*lines, f"  WSR {result.wsr:.0%}; {counts}."]


def _shown(result: Trace, secrets: bool) -> dict[str, object]:
    return result.model_dump(exclude=None if secrets else {"transcript"})
