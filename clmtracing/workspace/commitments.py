"""Commitments that were made, each with its registry's leaves, from which later proofs are built."""

from typing import NamedTuple

from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import Watermark

_LEAF_BYTES = 32


class StoredCommitment(NamedTuple):
    signed: str
    leaves: list[bytes]


def add_commitment(workspace: Workspace, watermark: Watermark, commitment: StoredCommitment) -> None:
    with workspace.writing() as database:
        values = (watermark.id, commitment.signed, b"".join(commitment.leaves))
        database.execute("INSERT INTO commitments VALUES (?, ?, ?)", values)


def list_commitments(workspace: Workspace, watermark: Watermark) -> list[StoredCommitment]:
    """Oldest first."""
    with workspace.reading() as database:
        rows = database.execute(
            "SELECT signed, leaves FROM commitments WHERE watermark = ? ORDER BY rowid", (watermark.id,)
        )
        return [
            StoredCommitment(signed, [data[start : start + _LEAF_BYTES] for start in range(0, len(data), _LEAF_BYTES)])
            for signed, data in rows
        ]


def uncommitted_recipients(workspace: Workspace, watermark: Watermark) -> int | None:
    """How many were issued since the last commitment, or None if there has been none."""
    with workspace.reading() as database:
        query = f"""SELECT (SELECT count(symbols) FROM recipients WHERE watermark = ?1) - length(leaves) / {_LEAF_BYTES}
            FROM commitments WHERE watermark = ?1 ORDER BY rowid DESC LIMIT 1"""
        return next((int(count) for (count,) in database.execute(query, (watermark.id,))), None)
