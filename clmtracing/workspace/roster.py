"""Every code of a watermark, as a trace needs them. Few of the names are wanted, so those are read on demand."""

from collections.abc import Iterator

import numpy as np

from clmtracing.tracing.verdict import Roster
from clmtracing.workspace.recipients import typed_codes
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import Watermark


def load_roster(workspace: Workspace, watermark: Watermark) -> Roster:
    """Everyone who was ever issued a code, the revoked included."""
    # A row at a time is slower. One query for each first symbol keeps below SQLite's limit on a string.
    query = "SELECT group_concat(hex(symbols), '') FROM recipients WHERE watermark = ? AND symbols BETWEEN ? AND ?"
    length, parts = watermark.space.length, []
    with workspace.reading() as database:
        for first in (bytes([symbol]) for symbol in range(watermark.space.size)):
            (digits,) = database.execute(query, (watermark.id, first, first + b"\xff" * length)).fetchone()
            parts.append(np.frombuffer(bytes.fromhex(digits or ""), dtype=np.uint8).reshape(-1, length).T.copy())
        codes = np.concatenate(parts, axis=1).T
        return Roster(_Names(workspace, watermark, codes), codes, typed_codes(database, watermark))


class _Names:
    def __init__(self, workspace: Workspace, watermark: Watermark, codes: np.ndarray) -> None:
        self._workspace, self._watermark, self._codes = workspace, watermark, codes

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, index: int) -> str:
        with self._workspace.reading() as database:
            query = "SELECT name FROM recipients WHERE watermark = ? AND symbols = ?"
            return str(database.execute(query, (self._watermark.id, self._codes[index].tobytes())).fetchone()[0])

    def __iter__(self) -> Iterator[str]:
        with self._workspace.reading() as database:
            query = "SELECT symbols, name FROM recipients WHERE watermark = ?"
            names = dict(database.execute(query, (self._watermark.id,)))
        return (names[code.tobytes()] for code in self._codes)
