"""Jobs in the registry: what was asked, how far it has got, and how it ended."""

import json
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Json

from clmtracing.errors import CLMTracingError
from clmtracing.workspace.store import Workspace

ACTIVE = "state IN ('queued', 'running')"


class Job(BaseModel):
    id: int
    kind: str
    watermark: str | None
    subject: str
    queue: str
    arguments: Json[dict[str, Any]]
    state: Literal["queued", "running", "done", "failed", "cancelled"]
    pid: int | None
    created: str
    stage: str
    done: int
    total: int
    seconds_left: float | None
    error: str | None
    result: Json[Any] | None

    @property
    def active(self) -> bool:
        return self.state in {"queued", "running"}


def select_jobs(database: sqlite3.Connection, where: str, *values: object) -> list[Job]:
    rows = database.execute(f"SELECT * FROM jobs WHERE {where}", values)
    columns = [column[0] for column in rows.description]
    return [Job.model_validate(dict(zip(columns, row, strict=True))) for row in rows]


def read_job(workspace: Workspace, number: int) -> Job:
    with workspace.reading() as database:
        found = select_jobs(database, "id = ?", number)
    if not found:
        raise CLMTracingError(f"There is no job number {number}.")
    return found[0]


def update_job(workspace: Workspace, number: int, **changes: object) -> None:
    """A job that has ended keeps its ending."""
    assignments = ", ".join(f"{column} = :{column}" for column in changes)
    with workspace.writing() as database:
        database.execute(f"UPDATE jobs SET {assignments} WHERE id = :id AND {ACTIVE}", changes | {"id": number})


def add_event(workspace: Workspace, number: int, event: Mapping[str, object]) -> None:
    with workspace.writing() as database:
        database.execute("INSERT INTO job_events (job, event) VALUES (?, ?)", (number, json.dumps(event)))


def job_events(workspace: Workspace, number: int) -> list[dict[str, Any]]:
    """A training's figures or a trace's exchanges, oldest first."""
    with workspace.reading() as database:
        rows = database.execute("SELECT event FROM job_events WHERE job = ? ORDER BY rowid", (number,))
        return [json.loads(event) for (event,) in rows]


def log_file(workspace: Workspace, number: int) -> Path:
    return workspace.subfolder("jobs") / f"{number}.log"
