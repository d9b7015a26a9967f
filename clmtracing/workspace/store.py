"""The workspace's folder and its SQLite registry. Every path in it is relative, so it can be copied anywhere."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import platformdirs

from clmtracing.errors import CLMTracingError
from clmtracing.files import staged
from clmtracing.workspace.migrations import migrate

REGISTRY = "registry.sqlite"
_LOCK_WAIT_SECONDS = 120


def workspace_path(folder: Path | str | None = None) -> Path:
    chosen = folder or os.environ.get("CLMTRACING_WORKSPACE") or platformdirs.user_data_path("clmtracing")
    return Path(chosen).expanduser().resolve()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Workspace:
    """`folder`, else CLMTRACING_WORKSPACE, else the user's data folder. It is made if it is not there."""

    def __init__(self, folder: Path | str | None = None) -> None:
        self.folder = workspace_path(folder)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        registry = self.folder / REGISTRY
        if any(not path.name.startswith(".") for path in self.folder.iterdir()) and not registry.exists():
            raise CLMTracingError(f"{self.folder} holds other files and is not a workspace: choose an empty folder.")
        os.close(os.open(registry, os.O_CREAT | os.O_RDONLY, 0o600))
        # Copying a workspace can loosen its modes.
        self.folder.chmod(0o700)
        registry.chmod(0o600)
        with self.reading() as database:
            migrate(database)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        try:
            path = self.folder / REGISTRY
            with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)) as database:
                database.execute("PRAGMA foreign_keys = ON")
                yield database
        except sqlite3.DatabaseError as error:
            raise CLMTracingError(f"The registry in {self.folder} cannot be used: {error}.") from error

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which holds the write lock from its start."""
        with self.reading() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def subfolder(self, *parts: str) -> Path:
        folder = self.folder
        for part in parts:
            folder /= part
            folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def keep(self, name: str, data: bytes) -> Path:
        """Cache a file that passes between a page and a job. Only its suffix is taken from its name."""
        path = self.subfolder("cache") / f"file-{hashlib.sha256(data).hexdigest()[:16]}{Path(name).suffix}"
        if not path.exists():
            write_private(path, data)
        return path


def write_private(path: Path, data: bytes) -> None:
    with staged(path, private=True) as draft, draft.open("wb") as file:
        file.write(data)
        os.fsync(file.fileno())
