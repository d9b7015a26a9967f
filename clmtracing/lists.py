"""Lists of recipients or URLs as people save them: one a line, or one column of a spreadsheet."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from clmtracing.errors import CLMTracingError
from clmtracing.files import decode_text, read_text, require_size
from clmtracing.tables import SEPARATORS, read_rows

RECIPIENT_HEADERS = (
    "recipient", "recipients", "recipient name", "name", "names", "full name", "username", "user name", "user",
    "customer", "email", "e mail", "email address",
)  # fmt: skip
URL_HEADERS = ("url", "urls", "endpoint", "endpoints", "suspect", "suspects", "address")
WHOLE_LINE = "whole-line"
MAX_LIST_LINES = 2_000_000
_HEADER_SEARCH_ROWS = 12


def read_list(path: Path, headers: Sequence[str], column: str | None = None) -> list[str]:
    require_size(path.name, path)
    return parse_list(read_text(path), headers, column)


class Upload(Protocol):
    name: str

    def getvalue(self) -> bytes: ...


def entered_list(typed: str, upload: Upload | None, headers: Sequence[str], column: str = "") -> list[str]:
    """What a form holds: the lines typed into it, and the entries of an uploaded file."""
    entries = parse_list(typed, headers, WHOLE_LINE)
    if upload is not None:
        entries += parse_list(decode_text(upload.getvalue(), upload.name), headers, column.strip() or None)
    if not entries:
        raise CLMTracingError("Type at least one entry, or upload a list.")
    return entries


def parse_list(text: str, headers: Sequence[str], column: str | None = None) -> list[str]:
    """The entries under the best of `headers`, or under `column`: a header's name, a number from 1, or WHOLE_LINE."""
    if max(text.count("\n"), text.count("\r")) > MAX_LIST_LINES + _HEADER_SEARCH_ROWS:
        raise CLMTracingError(f"The list has over {MAX_LIST_LINES:,} lines: split it.")
    separator = None
    if column == WHOLE_LINE:
        return [line.strip() for line in text.splitlines() if line.strip()]
    if declared := re.match(r'"?sep=(.)"?[^\w\r\n]*(?=[\r\n])', text):  # Excel's own hint.
        separator, text = declared[1], text[declared.end() :]
    separator = separator or _separator(text)
    rows = [(line, [cell.strip() for cell in row]) for line, row in read_rows(text, separator)]
    if rows and text.count('"') % 2 and re.search(r"[\r\n]", rows[-1][1][-1]):
        raise CLMTracingError("A double quote is opened and never closed, so the lines after it run together.")
    numbered = column is not None and column.isdecimal() and int(column) > 0
    header = _find_header(rows, headers if column is None or numbered else [_label(column)])
    if header is not None:
        labels = rows[header[0]][1]
        rows = [row for row in rows[header[0] + 1 :] if row[1] != labels]
    if numbered:
        entries = _column(rows, int(column or 1) - 1)
    elif header is not None:
        _require_fit(rows, len(labels), separator)
        entries = _column(rows, header[1])
    elif column is not None:
        raise CLMTracingError(f"The list has no column named {column!r}.")
    else:
        entries = _without_header(rows, separator, headers[0])
    if not entries:
        raise CLMTracingError("The list is empty.")
    return entries


def _separator(text: str) -> str:
    """The one that splits the most rows. A comma is the likeliest to be part of a name, so it loses a tie."""
    start = "\n".join(text[:65536].splitlines()[:200])
    return max(reversed(SEPARATORS), key=lambda mark: sum(len(row) > 1 for _, row in read_rows(start, mark)))


def _label(cell: str) -> str:
    return " ".join(re.findall(r"\w+", cell.casefold().replace("_", " ")))


def _find_header(rows: list[tuple[int, list[str]]], headers: Sequence[str]) -> tuple[int, int] | None:
    """The header's row and the entries' column. Rows above it are titles."""
    top = rows[:_HEADER_SEARCH_ROWS]
    width = max((sum(map(bool, row)) for _, row in top), default=0)
    for index, (line, row) in enumerate(top):
        labels = [_label(cell) for cell in row]
        known = [header for header in headers if header in labels]
        if not known or (width > 1 == sum(map(bool, row)) and _find_header(top[index + 1 :], headers)):
            continue
        if labels.count(known[0]) > 1:
            raise CLMTracingError(f"Line {line} has two columns named {known[0]!r}: choose one by its number.")
        # In a single column, only a gap tells a title from an entry that happens to come first.
        if index and width == 1 and line == top[index - 1][0] + 1:
            raise CLMTracingError(
                f"Line {line} ({row[labels.index(known[0])]!r}) may be a header or an entry. If it is a header, "
                "delete the lines above it; if not, put a header on the first line."
            )
        return index, labels.index(known[0])
    return None


def _require_fit(rows: list[tuple[int, list[str]]], width: int, separator: str) -> None:
    for line, row in rows:
        if any(row[width:]):
            raise CLMTracingError(
                f"Line {line} has more cells than the header: put an entry that holds {separator!r} in double quotes."
            )


def _column(rows: list[tuple[int, list[str]]], index: int) -> list[str]:
    for line, row in rows:
        if index >= len(row) or not row[index]:
            raise CLMTracingError(f"Line {line} has other cells but no entry in column {index + 1}.")
    return [row[index] for _, row in rows]


def _without_header(rows: list[tuple[int, list[str]]], separator: str, header: str) -> list[str]:
    cells = [[cell for cell in row if cell] for _, row in rows]
    # One row of three or more is a list on one line. Two may be "Lovelace, Ada".
    if len(cells) == 1 and (len(cells[0]) > 2 or separator != ","):
        return cells[0]
    for (line, _), row in zip(rows, cells, strict=True):
        if len(row) > 1:
            raise CLMTracingError(
                f"Line {line} has {len(row)} cells and no header says which to use. Add a header `{header}`, choose a "
                f"column or `{WHOLE_LINE}`, or put an entry that holds {separator!r} in double quotes."
            )
    return [row[0] for row in cells]
