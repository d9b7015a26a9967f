"""Download tokens, of which only hashes are kept, and the log of who fetched what."""

import hashlib
import secrets
from typing import NamedTuple

from clmtracing.watermark.codes import normalise_name
from clmtracing.workspace.recipients import Recipient, get_recipient
from clmtracing.workspace.store import Workspace, now
from clmtracing.workspace.watermarks import Watermark


class Download(NamedTuple):
    at: str
    recipient: str
    address: str
    file: str
    start: int
    length: int


def renew_token(workspace: Workspace, watermark: Watermark, recipient: Recipient) -> str:
    """A recipient has one token, so the one before it stops working."""
    token = f"clm_{secrets.token_urlsafe(32)}"
    with workspace.writing() as database:
        values = (watermark.id, normalise_name(recipient.name), _hashed(token))
        database.execute("INSERT OR REPLACE INTO tokens VALUES (?, ?, ?)", values)
    return token


def drop_token(workspace: Workspace, watermark: Watermark, recipient: Recipient) -> None:
    with workspace.writing() as database:
        query = "DELETE FROM tokens WHERE watermark = ? AND normalised = ?"
        database.execute(query, (watermark.id, normalise_name(recipient.name)))


def token_holder(workspace: Workspace, watermark: Watermark, token: str) -> Recipient | None:
    with workspace.reading() as database:
        query = "SELECT normalised FROM tokens WHERE watermark = ? AND hash = ?"
        row = database.execute(query, (watermark.id, _hashed(token))).fetchone()
    return get_recipient(workspace, watermark, row[0]) if row else None


def log_download(
    workspace: Workspace, watermark: Watermark, recipient: Recipient, address: str, file: str, span: range
) -> None:
    with workspace.writing() as database:
        values = (watermark.id, *Download(now(), recipient.name, address, file, span.start, len(span)))
        database.execute("INSERT INTO downloads VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def list_downloads(workspace: Workspace, watermark: Watermark) -> list[Download]:
    """Oldest first."""
    with workspace.reading() as database:
        query = f"SELECT {', '.join(Download._fields)} FROM downloads WHERE watermark = ? ORDER BY rowid"
        return [Download(*row) for row in database.execute(query, (watermark.id,))]


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
