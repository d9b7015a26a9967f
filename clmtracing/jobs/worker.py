"""One job's process. It waits for its turn, then calls the same API function as the command line does."""

import inspect
import json
import sys
import time
import traceback
from collections.abc import Callable
from statistics import fmean
from typing import Any

from pydantic import validate_call
from pydantic_core import to_json

from clmtracing import api
from clmtracing.errors import EXPECTED, explain
from clmtracing.jobs.queue import reap
from clmtracing.process import set_up_process
from clmtracing.progress import Update
from clmtracing.workspace.jobs import ACTIVE, Job, add_event, read_job, update_job
from clmtracing.workspace.store import Workspace, now

_POLL_SECONDS = 0.3
_REPORT_EVERY_SECONDS = 0.5


class _Reporter:
    def __init__(self, workspace: Workspace, number: int) -> None:
        self._workspace, self._number = workspace, number
        self._first, self._began, self._reported = Update(""), 0.0, 0.0
        self._pending: list[Update] = []

    def __call__(self, update: Update) -> None:
        moment = time.monotonic()
        if update.stage != self._first.stage:
            self._first, self._began, self._reported, self._pending = update, moment, 0.0, []
            print(now(), update.stage, f"from {update.done} of {update.total}" if update.total > 1 else "", flush=True)
        self._pending.append(update)
        if moment - self._reported < _REPORT_EVERY_SECONDS and update.done < update.total:
            return
        made = update.done - self._first.done
        left = (moment - self._began) / made * (update.total - update.done) if made > 0 else None
        update_job(
            self._workspace, self._number, stage=update.stage, done=update.done, total=update.total, seconds_left=left
        )
        if names := {name for one in self._pending for name in one.metrics}:
            means = {name: fmean(one.metrics[name] for one in self._pending if name in one.metrics) for name in names}
            add_event(self._workspace, self._number, {"step": update.done, **means})
        self._reported, self._pending = moment, []


def _wait_for_turn(workspace: Workspace, job: Job) -> None:
    # A resumed job is older than the one that is running, and must still wait for it.
    ahead = f"SELECT 1 FROM jobs WHERE queue = :queue AND {ACTIVE} AND id != :id AND (id < :id OR state = 'running')"
    claim = f"UPDATE jobs SET state = 'running' WHERE id = :id AND state = 'queued' AND NOT EXISTS ({ahead})"
    while True:
        reap(workspace)
        with workspace.writing() as database:
            if database.execute(claim, {"id": job.id, "queue": job.queue}).rowcount:
                return
        if not read_job(workspace, job.id).active:
            raise KeyboardInterrupt
        time.sleep(_POLL_SECONDS)


def _run(workspace: Workspace, job: Job, secrets: dict[str, Any]) -> object:
    function: Callable[..., object] = getattr(api, job.kind)
    offered = {
        "progress": _Reporter(workspace, job.id),
        "heard": lambda exchange: add_event(workspace, job.id, exchange.model_dump()),
    }
    taken = {name: value for name, value in offered.items() if name in inspect.signature(function).parameters}
    checked = validate_call(config={"arbitrary_types_allowed": True})(function)
    return checked(workspace, **job.arguments | secrets | taken)


def main(folder: str, number: int) -> None:
    set_up_process()
    workspace = Workspace(folder)
    try:
        secrets = json.loads(sys.stdin.read() or "{}")
        with workspace.writing():  # Whoever started this process may not have committed its row yet.
            job = read_job(workspace, number)
        _wait_for_turn(workspace, job)
        update_job(workspace, number, state="done", result=to_json(_run(workspace, job, secrets)).decode())
    except KeyboardInterrupt:
        update_job(workspace, number, state="cancelled")
    except Exception as error:
        print(explain(error) if isinstance(error, EXPECTED) else traceback.format_exc(), flush=True)
        update_job(workspace, number, state="failed", error=explain(error))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
