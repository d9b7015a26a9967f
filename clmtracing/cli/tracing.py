"""Commands that trace suspects."""

from typing import Annotated

from cyclopts import Parameter

from clmtracing import api
from clmtracing.cli.shell import COMMON, Common, Device, Flag, app, progress_bars
from clmtracing.tracing.suspects.options import Connection
from clmtracing.tracing.verdict import Trace, Verdict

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
    common.report(_shown(result, secrets), *verdict_lines(result), f"Saved as trace {result.id}.")


@app.command
def white_box(
    watermark: str,
    suspect: str,
    /,
    *,
    trust_remote_code: Flag = False,
    device: Device = "auto",
    common: Common = COMMON,
) -> None:
    """Write a patch into a suspect's weights, in memory, to see whether they derive from the base."""
    with progress_bars() as progress:
        found = api.white_box(
            common.open(), watermark, suspect, trust_remote_code=trust_remote_code, device=device, progress=progress
        )
    common.report(found, found.headline, *found.sentences)


@app.command
def traces(watermark: str, /, *, secrets: Flag = False, common: Common = COMMON) -> None:
    """List past traces, newest first."""
    found = api.traces(common.open(), watermark)
    lines = [f"{one.id}  {one.at}  {one.suspect}  {one.verdict}  {', '.join(one.recipients)}" for one in found]
    common.report({"traces": [_shown(one, secrets) for one in found]}, *lines or ["No traces yet."])


def verdict_lines(result: Verdict) -> list[str]:
    return [result.headline, *(f"  {sentence}" for sentence in result.sentences)]


def _shown(result: Trace, secrets: bool) -> dict[str, object]:
    return result.model_dump(exclude=None if secrets else {"transcript"})
