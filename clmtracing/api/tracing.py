"""Tracing a suspect, and keeping the record."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.progress import Progress, Update, silent
from clmtracing.tracing.suspects import Suspect
from clmtracing.tracing.suspects.options import Connection
from clmtracing.tracing.trace import Interview, Plan
from clmtracing.tracing.verdict import Exchange
from clmtracing.workspace.recipients import load_roster
from clmtracing.workspace.store import Workspace, now
from clmtracing.workspace.traces import Trace, add_trace, exposures, list_traces, record_exposure
from clmtracing.workspace.watermarks import get_watermark

# Room for a code, and for a few words that a server may put before it.
_SPARE_TOKENS = 36


def trace(
    workspace: Workspace,
    name: str,
    suspect: str,
    connection: Connection | None = None,
    *,
    all_triggers: bool = False,
    spend_reserve: bool = False,
    trust_remote_code: bool = False,
    device: str = "auto",
    progress: Progress = silent,
    heard: Callable[[Exchange], None] = lambda exchange: None,
) -> Trace:
    """Question a URL, a model folder or a hub model. A suspect that cannot be queried raises SuspectError."""
    from clmtracing.tracing.suspects import remote

    watermark = get_watermark(workspace, name)
    roster, design = load_roster(workspace, watermark), watermark.design
    max_tokens = max([watermark.space.length, *map(len, roster.typed.values())]) + _SPARE_TOKENS
    progress(Update("Reaching the suspect"))
    with ExitStack() as stack:
        asked: Suspect
        if url := remote.as_url(suspect):
            asked, label = (
                stack.enter_context(remote.connect(url, connection or Connection(), max_tokens)),
                remote.shown(url),
            )
            plan = Plan(
                design.triggers,
                design.decoys,
                design.settings.reserve,
                set(exposures(workspace, watermark)),
                all_triggers,
                spend_reserve,
            )
            expose: Callable[[int], None] = partial(record_exposure, workspace, watermark, place=url.netloc.decode())
        else:
            checkpoint = find_checkpoint(suspect)
            from clmtracing.checkpoints.loading import load_model
            from clmtracing.tracing.suspects.local import LocalSuspect

            asked = LocalSuspect(load_model(checkpoint, device, trust_remote_code=trust_remote_code), max_tokens)
            # Nothing leaves this machine, so no trigger is held back. Replies can still have been trained in.
            plan = Plan(design.triggers, design.decoys, 0, set(exposures(workspace, watermark)), all_triggers)
            label, expose = checkpoint.source, lambda trigger: None

        def report(exchange: Exchange) -> None:
            progress(Update("Asking", len(interview.judge.transcript), interview.max_queries))
            heard(exchange)

        interview = Interview(asked, watermark.space, roster, plan, expose, report)
        judge = interview.run()
    record = Trace(
        **dict(judge.verdict()),
        watermark=watermark.name,
        suspect=label,
        at=now(),
        registered=len(roster.names),
        max_queries=interview.max_queries,
        transcript=judge.transcript,
    )
    return add_trace(workspace, watermark, record)


def traces(workspace: Workspace, name: str, limit: int = -1) -> list[Trace]:
    """Past traces, newest first."""
    return list_traces(workspace, get_watermark(workspace, name), limit)
