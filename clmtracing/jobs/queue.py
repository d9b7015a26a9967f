"""Starting, watching, cancelling and resuming jobs. Each has one worker process, which waits for its own turn."""

import json
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

import psutil
from pydantic_core import to_json

from clmtracing.errors import CLMTracingError
from clmtracing.watermark.codes import clean_name
from clmtracing.workspace.jobs import ACTIVE, Job, log_file, read_job, select_jobs, update_job
from clmtracing.workspace.store import Workspace, now

_WORKER = "clmtracing.jobs.worker"
_LOG_TAIL_BYTES = 20_000


def submit(
    workspace: Workspace,
    kind: str,
    arguments: Mapping[str, object],
    queue: str,
    *,
    subject: str = "",
    secrets: Mapping[str, object] | None = None,
) -> Job:
    """Start the API function `kind` with these arguments, unless the same job is already under way.

    Jobs of one `queue`, usually a device, run one at a time. `secrets` are further arguments that are never stored.
    """
    stored, watermark = to_json(arguments).decode(), clean_name(str(arguments["name"])) if "name" in arguments else None
    reap(workspace)
    with workspace.writing() as database:
        if same := select_jobs(database, f"kind = ? AND arguments = ? AND {ACTIVE}", kind, stored):
            return same[0]
        (number,) = database.execute(
            "INSERT INTO jobs (kind, watermark, subject, queue, arguments, created) VALUES (?, ?, ?, ?, ?, ?) "
            "RETURNING id",
            (kind, watermark, subject, queue, stored, now()),
        ).fetchone()
        _start_worker(workspace, database, number, secrets or {})
    return read_job(workspace, number)


def resume(workspace: Workspace, number: int) -> Job:
    """Run a failed or cancelled job again. A training goes on from its last snapshot."""
    job = get_job(workspace, number)
    if job.state == "done":
        raise CLMTracingError(f"Job {number} is already done.")
    with workspace.writing() as database:
        twin = f"id != ? AND kind = ? AND arguments = (SELECT arguments FROM jobs WHERE id = ?) AND {ACTIVE}"
        if same := select_jobs(database, twin, number, job.kind, number):
            return same[0]
        query = f"UPDATE jobs SET state = 'queued', error = NULL, seconds_left = NULL WHERE id = ? AND NOT {ACTIVE}"
        if database.execute(query, (number,)).rowcount:
            _start_worker(workspace, database, number, {})
    return read_job(workspace, number)


def cancel(workspace: Workspace, number: int) -> Job:
    job = get_job(workspace, number)
    if job.active and (worker := _worker_of(workspace, job)):
        with suppress(psutil.NoSuchProcess):
            worker.terminate()
            # It cleans up first, unless it is stuck in a library's own code.
            if psutil.wait_procs([worker], timeout=10)[1] and _worker_of(workspace, job):
                worker.kill()
    with workspace.writing() as database:
        query = "UPDATE jobs SET state = 'cancelled', error = NULL WHERE id = ? AND state != 'done'"
        database.execute(query, (number if job.active else None,))
    return read_job(workspace, number)


def get_job(workspace: Workspace, number: int) -> Job:
    reap(workspace)
    return read_job(workspace, number)


def list_jobs(
    workspace: Workspace,
    kind: str | None = None,
    watermark: str | None = None,
    subject: str | None = None,
    limit: int = 200,
) -> list[Job]:
    """Newest first."""
    reap(workspace)
    with workspace.reading() as database:
        where = "(?1 IS NULL OR kind = ?1) AND (?2 IS NULL OR watermark = ?2) AND (?3 IS NULL OR subject = ?3)"
        return select_jobs(database, f"{where} ORDER BY id DESC LIMIT ?4", kind, watermark, subject, limit)


def log_tail(workspace: Workspace, number: int) -> str:
    with suppress(FileNotFoundError):
        return log_file(workspace, number).read_bytes()[-_LOG_TAIL_BYTES:].decode(errors="replace")
    return ""


def reap(workspace: Workspace) -> None:
    """Mark as failed each job whose worker is gone."""
    with workspace.reading() as database:
        active = select_jobs(database, ACTIVE)
    for job in active:
        if _worker_of(workspace, job) is None and read_job(workspace, job.id).pid == job.pid:
            error = "The worker stopped without a word: it was killed, or ran out of memory."
            update_job(workspace, job.id, state="failed", error=error)


def _worker_of(workspace: Workspace, job: Job) -> psutil.Process | None:
    """Process ids are reused and workspaces are copied, so the command line has to agree too."""
    with suppress(psutil.Error):
        process = psutil.Process(job.pid)
        command = process.cmdline()
        starting = not command and process.status() != psutil.STATUS_ZOMBIE and process.ppid() > 2
        if starting or command[-3:] == [_WORKER, str(workspace.folder), str(job.id)]:
            return process
    return None


def _start_worker(
    workspace: Workspace, database: sqlite3.Connection, number: int, secrets: Mapping[str, object]
) -> None:
    path = log_file(workspace, number)
    path.touch(0o600)
    with path.open("ab") as log:
        # -P keeps the folder that the app was started in from shadowing a library.
        command = [sys.executable, "-P", "-m", _WORKER, str(workspace.folder), str(number)]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
    database.execute("UPDATE jobs SET pid = ? WHERE id = ?", (worker.pid, number))
    # Secrets go through a pipe, since other users can read a process's arguments. The thread also collects its exit.
    threading.Thread(target=worker.communicate, args=(json.dumps(secrets).encode(),), daemon=True).start()
