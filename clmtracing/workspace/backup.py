"""A workspace as one zip file, and back. Caches are left out, since they can be computed again."""

import sqlite3
import tempfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

from clmtracing.errors import CLMTracingError
from clmtracing.files import require_unused, staged
from clmtracing.workspace.store import REGISTRY, Workspace, workspace_path
from clmtracing.workspace.watermarks import list_watermarks


def backup(workspace: Workspace, out: Path | str) -> Path:
    """The file holds every secret, so it is readable by its owner only."""
    out = Path(out).expanduser()
    if out.exists():
        raise CLMTracingError(f"{out} already exists: give the path of a new file.")
    with staged(out, private=True) as draft, zipfile.ZipFile(draft, "w") as archive:
        with tempfile.TemporaryDirectory(dir=draft.parent) as scratch:
            snapshot = Path(scratch, REGISTRY)
            with workspace.reading() as database, closing(sqlite3.connect(snapshot)) as copy:
                database.backup(copy)
            archive.write(snapshot, REGISTRY, zipfile.ZIP_DEFLATED)
        # A file is always written before its row, so these cover every row of the snapshot.
        for file in sorted(workspace.folder.glob("watermarks/*/*")):
            if file.suffix in {".safetensors", ".json"}:
                archive.write(file, file.relative_to(workspace.folder))
    return out


def restore(archive_path: Path | str, folder: Path | str | None = None) -> Workspace:
    """Unpack into a folder that is empty or not there."""
    target = workspace_path(folder)
    require_unused(target)
    with staged(target, private=True) as draft:
        try:
            with zipfile.ZipFile(Path(archive_path).expanduser()) as archive:
                archive.getinfo(REGISTRY)
                archive.extractall(draft)
        except (zipfile.BadZipFile, zlib.error, KeyError, EOFError) as error:
            raise CLMTracingError(f"{archive_path} is not a whole CLMTracing backup.") from error
        list_watermarks(Workspace(draft))  # A registry that this release cannot read fails here, before it is in place.
    return Workspace(target)
