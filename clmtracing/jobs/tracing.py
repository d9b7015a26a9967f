"""Questioning a suspect as a job, with every credential kept out of the stored arguments."""

from collections.abc import Callable, Mapping, Sequence

from clmtracing.errors import CLMTracingError
from clmtracing.jobs.queue import submit
from clmtracing.tracing.suspects.client import shown
from clmtracing.tracing.suspects.options import Connection
from clmtracing.tracing.suspects.remote import as_url
from clmtracing.workspace.jobs import Job
from clmtracing.workspace.store import Workspace

# Each waiting job is a process.
MAX_SUSPECTS = 50


def submit_trace(
    workspace: Workspace,
    name: str,
    suspects: Sequence[str],
    connection: Connection,
    device: Callable[[], str],
    all_triggers: bool = False,
    spend_reserve: bool = False,
) -> list[Job]:
    """One job for each suspect. URLs share a queue, so each trace knows what the one before it exposed."""
    if len(suspects) > MAX_SUSPECTS:
        raise CLMTracingError(f"Trace at most {MAX_SUSPECTS} suspects at a time: this list has {len(suspects):,}.")
    urls = {suspect: as_url(suspect) for suspect in suspects}
    if (connection.secret or connection.template) and len({url.netloc for url in urls.values() if url}) > 1:
        raise CLMTracingError("One API key or template would be sent to several hosts: trace them one host at a time.")
    options = {"name": name, "all_triggers": all_triggers, "spend_reserve": spend_reserve}
    return [submit_questioning(workspace, "trace", suspect, connection, device, options) for suspect in urls]


def submit_questioning(
    workspace: Workspace,
    kind: str,
    suspect: str,
    connection: Connection,
    device: Callable[[], str],
    options: Mapping[str, object],
) -> Job:
    url = as_url(suspect)
    label, queue = (shown(url), "network") if url else (suspect, device())
    arguments = {**options, "suspect": label, "connection": connection} | ({} if url else {"device": queue})
    secrets = {"suspect": suspect, "connection": dict(connection)}
    return submit(workspace, kind, arguments, queue, subject=label, secrets=secrets)
