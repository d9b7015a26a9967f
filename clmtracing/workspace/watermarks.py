"""Watermarks in the registry, each with a folder for its tensors."""

import hashlib
import secrets
import shutil
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from clmtracing.errors import CLMTracingError
from clmtracing.watermark.codes import CodeSpace, clean_name, normalise_name
from clmtracing.watermark.design import Design
from clmtracing.workspace.store import Workspace, now, write_private

SCORES, PREPARED, TOKENS = "scores.safetensors", "prepared.safetensors", "tokens.json"
_COLUMNS = "id, name, folder, created, design, training"


class Training(BaseModel):
    """What `prepare` settled and measured."""

    space: CodeSpace
    checks: dict[str, float]
    seconds: float


@dataclass(frozen=True)
class Watermark:
    id: int
    name: str
    folder: Path
    created: str
    design: Design
    training: Training | None

    @property
    def stage(self) -> Literal["created", "scored", "ready"]:
        return "ready" if self.training else "scored" if (self.folder / SCORES).exists() else "created"

    @property
    def space(self) -> CodeSpace:
        if self.training is None:
            raise CLMTracingError(f"The watermark {self.name!r} has not been trained yet.")
        return self.training.space

    def patch_file(self, recipient: str) -> Path:
        return self.folder / f"patch-{hashlib.sha256(normalise_name(recipient).encode()).hexdigest()}.safetensors"


def list_watermarks(workspace: Workspace) -> list[Watermark]:
    with workspace.reading() as database:
        return [_parse(workspace, *row) for row in database.execute(f"SELECT {_COLUMNS} FROM watermarks ORDER BY id")]


def get_watermark(workspace: Workspace, name: str) -> Watermark:
    with workspace.reading() as database:
        query = f"SELECT {_COLUMNS} FROM watermarks WHERE normalised = ?"
        row = database.execute(query, (normalise_name(clean_name(name)),)).fetchone()
    if row is None:
        raise CLMTracingError(f"There is no watermark named {name!r} in {workspace.folder}.")
    return _parse(workspace, *row)


def require_free_name(workspace: Workspace, name: str) -> None:
    with workspace.reading() as database:
        _require_free_name(database, name)


def add_watermark(
    workspace: Workspace, name: str, design: Design, training: Training | None, files: Mapping[str, bytes]
) -> Watermark:
    folder = workspace.subfolder("watermarks", secrets.token_hex(8))
    try:
        for file, data in files.items():
            write_private(folder / file, data)
        with workspace.writing() as database:
            _require_free_name(database, name)
            database.execute(
                "INSERT INTO watermarks (name, normalised, folder, created, design, training) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                (clean_name(name), normalise_name(name), folder.name, now(), design.model_dump_json(), _dump(training)),
            )
    except BaseException:
        with workspace.reading() as database:  # Ctrl-C can land just after the commit.
            if not database.execute("SELECT 1 FROM watermarks WHERE folder = ?", (folder.name,)).fetchone():
                shutil.rmtree(folder)
        raise
    return get_watermark(workspace, name)


def update_draft(
    workspace: Workspace, draft: Watermark, design: Design, training: Training | None, files: Mapping[str, bytes]
) -> Watermark:
    """A trained watermark never changes, since its copies may be in recipients' hands."""
    with workspace.writing() as database:
        query = "UPDATE watermarks SET design = ?, training = ? WHERE folder = ? AND training IS NULL"
        if not database.execute(query, (design.model_dump_json(), _dump(training), draft.folder.name)).rowcount:
            raise CLMTracingError(f"The watermark {draft.name!r} has been trained or deleted, so it cannot change.")
        for file, data in files.items():
            write_private(workspace.subfolder("watermarks", draft.folder.name) / file, data)
    return get_watermark(workspace, draft.name)


def delete_watermark(workspace: Workspace, name: str) -> None:
    """Delete a watermark that has no recipients. One that has them is the only way to trace their copies."""
    watermark = get_watermark(workspace, name)
    with workspace.writing() as database:
        if database.execute("SELECT 1 FROM recipients WHERE watermark = ?", (watermark.id,)).fetchone():
            raise CLMTracingError(f"The watermark {name!r} has recipients, whose copies nothing else can trace.")
        for table in ("exposures", "traces", "commitments"):
            database.execute(f"DELETE FROM {table} WHERE watermark = ?", (watermark.id,))
        database.execute("DELETE FROM jobs WHERE watermark = ?", (watermark.name,))
        database.execute("DELETE FROM watermarks WHERE id = ?", (watermark.id,))
    shutil.rmtree(watermark.folder, ignore_errors=True)


def _require_free_name(database: sqlite3.Connection, name: str) -> None:
    if database.execute(
        "SELECT 1 FROM watermarks WHERE normalised = ?", (normalise_name(clean_name(name)),)
    ).fetchone():
        raise CLMTracingError(f"A watermark named {name!r} already exists.")


def _dump(training: Training | None) -> str | None:
    return training.model_dump_json() if training else None


def _parse(
    workspace: Workspace, number: int, name: str, folder: str, created: str, design: str, training: str | None
) -> Watermark:
    return Watermark(
        number,
        name,
        workspace.folder / "watermarks" / folder,
        created,
        Design.model_validate_json(design),
        Training.model_validate_json(training) if training else None,
    )
