"""Tracing a suspect, and keeping the record."""

from collections.abc import Callable

from clmtracing.api.opening import open_model
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.evaluation.results import Lineage
from clmtracing.progress import Progress, Update, silent
from clmtracing.tracing.suspects import Suspect
from clmtracing.tracing.suspects.client import open_client, shown
from clmtracing.tracing.suspects.options import Connection
from clmtracing.tracing.suspects.remote import as_url, candidates
from clmtracing.tracing.trace import Interview, Plan
from clmtracing.tracing.verdict import Exchange, Trace
from clmtracing.workspace.roster import load_roster
from clmtracing.workspace.store import Workspace, now
from clmtracing.workspace.traces import add_trace, exposures, list_traces, record_exposure
from clmtracing.workspace.watermarks import get_watermark

# Room for a code, and for a few words that a server may put before it.
_SPARE_TOKENS = 36
_CONTROLS = 3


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
    watermark = get_watermark(workspace, name)
    roster, design, url = load_roster(workspace, watermark), watermark.design, as_url(suspect)
    max_tokens = max([watermark.space.length, *map(len, roster.typed.values())]) + _SPARE_TOKENS
    # A folder runs on this machine, so no trigger is exposed to it or held back from it.
    reserve = design.settings.reserve if url else 0
    plan = Plan(
        design.triggers, design.decoys, reserve, set(exposures(workspace, watermark)), all_triggers, spend_reserve
    )

    def expose(trigger: int) -> None:
        if url:
            record_exposure(workspace, watermark, trigger, url.netloc.decode())

    def report(exchange: Exchange) -> None:
        progress(Update("Asking", len(interview.judge.transcript), interview.max_queries + _CONTROLS))
        heard(exchange)

    def load() -> Suspect:
        model = open_model(suspect, device, progress, trust_remote_code=trust_remote_code)
        from clmtracing.tracing.suspects.local import LocalSuspect

        return LocalSuspect(model, max_tokens)

    progress(Update("Reaching the suspect"))
    with open_client(connection or Connection()) as client:
        ways = candidates(client, url, max_tokens) if url else [load]
        interview = Interview(ways, watermark.space, roster, plan, expose, report)
        judge = interview.run()
    record = Trace(
        **dict(judge.verdict()),
        watermark=watermark.name,
        suspect=shown(url) if url else suspect,
        protocol=interview.suspect.protocol,
        model=interview.suspect.model,
        at=now(),
        registered=len(roster.names),
        max_queries=interview.max_queries,
        transcript=judge.transcript,
    )
    return add_trace(workspace, watermark, record)


def white_box(
    workspace: Workspace,
    name: str,
    suspect: str,
    *,
    trust_remote_code: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> Lineage:
    """Tell whether a model whose weights you hold derives from the base, even if the base was released unmarked."""
    watermark = get_watermark(workspace, name)
    progress(Update("Loading the suspect"))
    checkpoint = find_checkpoint(suspect)
    from clmtracing.api.models import Copies

    return Copies(workspace, watermark, device, progress).lineage(checkpoint, trust_remote_code)


def traces(workspace: Workspace, name: str, limit: int = -1) -> list[Trace]:
    """Past traces, newest first."""
    return list_traces(workspace, get_watermark(workspace, name), limit)
