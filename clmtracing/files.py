"""Writing that either finishes or leaves nothing behind."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from clmtracing.errors import CLMTracingError

MAX_INPUT_BYTES = 200_000_000


@contextmanager
def staged(target: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a path to build a file or folder at; it takes the name `target` only if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        yield draft
        if private:
            for path in (draft, *draft.rglob("*")):
                path.chmod(0o700 if path.is_dir() else 0o600)
        draft.replace(target)


def require_unused(target: Path) -> None:
    """Refuse a path that holds anything. An empty folder counts as unused."""
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise CLMTracingError(f"{target} already exists, and nothing is ever overwritten: choose another path.")


def require_size(name: str, *files: Path) -> None:
    """Refuse, before reading them, files that are too large together."""
    if sum(file.stat().st_size for file in files if file.is_file()) > MAX_INPUT_BYTES:
        raise CLMTracingError(f"{name} is over {MAX_INPUT_BYTES // 10**6} MB: split it.")


def write_folder(target: Path, files: Mapping[str, str], *, private: bool = False) -> list[Path]:
    with staged(target, private=private) as draft:
        draft.mkdir()
        for name, text in files.items():
            (draft / name).write_bytes(text.encode())
    return [target / name for name in files]


def fingerprint(*parts: object) -> str:
    """A name for a cached file or result, from everything that it depends on."""
    digests = (hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest() for part in parts)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


class Stamp(NamedTuple):
    """Changes whenever a file does: no program can set a ctime back."""

    inode: int
    size: int
    modified: int
    changed: int


def stamp_of(file: Path) -> Stamp:
    status = file.stat()
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes(), path.name)


def decode_text(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CLMTracingError(f"{name} is not UTF-8 text (byte {error.start}): save it as UTF-8.") from error
