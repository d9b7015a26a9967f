"""Recipients in the registry. A row is never deleted, and its code never changes."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clmtracing.errors import CLMTracingError
from clmtracing.watermark.codes import Code, CodeSpace, clean_name, letters_of, normalise_name
from clmtracing.workspace.store import Workspace, now, write_private
from clmtracing.workspace.watermarks import Watermark

_COLUMNS = "name, symbols, typed_code, issued, revoked"
_CACHE_KILOBYTES = 400_000


class Recipient(NamedTuple):
    name: str
    symbols: bytes | None
    typed_code: str | None
    issued: str
    revoked: str | None = None

    def code(self, space: CodeSpace) -> Code:
        return space.code(self.symbols) if self.symbols else Code(space, None, self.typed_code or "")

    def require_active(self) -> None:
        if self.revoked:
            raise CLMTracingError(f"{self.name!r} was revoked on {self.revoked[:10]}.")


def plan_recipients(
    workspace: Workspace, watermark: Watermark, names: Iterable[str], typed_code: str | None, skip_existing: bool
) -> list[Recipient]:
    """The rows to add, or an error for the first name or code that is taken. Nothing is written."""
    space, key, issued = watermark.space, watermark.design.key, now()
    planned: dict[str, Recipient] = {}
    with workspace.reading() as database:
        database.execute("BEGIN")  # Or each look-up would take the file's lock anew.

        def holds(column: str, value: str | bytes) -> bool:
            query = f"SELECT 1 FROM recipients WHERE watermark = ? AND {column} = ?"
            return database.execute(query, (watermark.id, value)).fetchone() is not None

        taken = {_code_identity(space, typed) for typed in typed_codes(database, watermark).values()}
        for name in map(clean_name, names):
            normalised = normalise_name(name)
            if normalised in planned or holds("normalised", normalised):
                if skip_existing:
                    continue
                raise CLMTracingError(
                    f"{name!r} is in the list twice (case and spacing do not tell names apart)."
                    if normalised in planned
                    else f"{name!r} is already a recipient of {watermark.name!r}."
                )
            code = _code_identity(space, typed_code) if typed_code else space.symbols_for(key, name)
            # Deriving another code instead would make it depend on who came first, which a restore forgets.
            if code in taken or holds("symbols", code):
                raise CLMTracingError(
                    f"The code of {name!r} is already another recipient's: vary the name or the code."
                )
            taken.add(code)
            planned[normalised] = Recipient(name, None if typed_code else code, typed_code, issued)
    return list(planned.values())


def add_recipients(
    workspace: Workspace, watermark: Watermark, recipients: Sequence[Recipient], patch: bytes | None = None
) -> None:
    """Add all or none. `patch` is that of a single recipient."""
    with workspace.writing() as database:
        # Codes fall all over their index. With the usual cache, a long list would rewrite each page many times.
        database.execute(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
        added = database.executemany(
            f"INSERT INTO recipients (watermark, normalised, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING",
            ((watermark.id, normalise_name(recipient.name), *recipient) for recipient in recipients),
        ).rowcount
        if added != len(recipients):
            raise CLMTracingError("Another command has just issued one of these names.")
        if patch is not None:
            write_private(watermark.patch_file(recipients[0].name), patch)


def get_recipient(workspace: Workspace, watermark: Watermark, name: str) -> Recipient:
    with workspace.reading() as database:
        query = f"SELECT {_COLUMNS} FROM recipients WHERE watermark = ? AND normalised = ?"
        row = database.execute(query, (watermark.id, normalise_name(clean_name(name)))).fetchone()
    if row is None:
        raise CLMTracingError(f"{name!r} is not a recipient of {watermark.name!r}.")
    return Recipient(*row)


def find_recipients(workspace: Workspace, watermark: Watermark, search: str = "", limit: int = -1) -> list[Recipient]:
    with workspace.reading() as database:
        query = f"SELECT {_COLUMNS} FROM recipients WHERE watermark = ? AND instr(normalised, ?) ORDER BY normalised"
        return [
            Recipient(*row)
            for row in database.execute(f"{query} LIMIT ?", (watermark.id, normalise_name(search), limit))
        ]


def count_recipients(workspace: Workspace, watermark: Watermark) -> int:
    with workspace.reading() as database:
        return int(
            database.execute("SELECT count(*) FROM recipients WHERE watermark = ?", (watermark.id,)).fetchone()[0]
        )


def set_revoked(workspace: Workspace, watermark: Watermark, name: str, revoked: bool) -> Recipient:
    with workspace.writing() as database:
        database.execute(
            "UPDATE recipients SET revoked = CASE WHEN ? THEN coalesce(revoked, ?) END "
            "WHERE watermark = ? AND normalised = ?",
            (revoked, now(), watermark.id, normalise_name(clean_name(name))),
        )
    return get_recipient(workspace, watermark, name)


def typed_codes(database: sqlite3.Connection, watermark: Watermark) -> dict[str, str]:
    # Left to choose, SQLite would read every row of the watermark.
    query = """SELECT name, typed_code FROM recipients WHERE watermark = ?1
        AND normalised IN (SELECT normalised FROM recipients WHERE watermark = ?1 AND symbols IS NULL)"""
    return dict(database.execute(query, (watermark.id,)))


def _code_identity(space: CodeSpace, typed_code: str) -> bytes:
    """A typed code in a derived one's form, so that the two can be compared."""
    letters = letters_of(typed_code)
    spelt = space.kind == "letters" and letters.isascii() and letters.isalpha()
    return bytes(ord(letter) - ord("a") for letter in letters) if spelt else b"\xff" + letters.encode()
