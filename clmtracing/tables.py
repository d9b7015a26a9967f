"""Reading and writing tables as spreadsheets save them."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from tabulate import tabulate

from clmtracing.errors import CLMTracingError

SEPARATORS = ",;\t|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

csv.field_size_limit(2**24)  # A sample can be a whole source file.


def read_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with the number of the line that it ends on."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise CLMTracingError(f"Line {reader.line_num} is not valid CSV: {error}") from error


def to_csv(records: Iterable[Mapping[str, object]]) -> str:
    """CSV in which text stays text: a cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = [{name: _defuse(value) for name, value in record.items()} for record in records]
    output = io.StringIO()
    writer = csv.DictWriter(output, fieldnames=list(rows[0]) if rows else [], quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue()


def to_markdown(rows: Sequence[Mapping[str, object]]) -> str:
    return tabulate(rows, "keys", "github", disable_numparse=True)


def to_latex(rows: Sequence[Mapping[str, object]]) -> str:
    """A booktabs table, with its text escaped."""
    return tabulate(rows, "keys", "latex_booktabs", disable_numparse=True)


def _defuse(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip(" \n").startswith(_FORMULA_STARTS) else value
