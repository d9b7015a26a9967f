"""Records from a file or from a data set on the hub."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Set
from pathlib import Path

from clmtracing.errors import CLMTracingError, explain
from clmtracing.files import decode_text, read_text
from clmtracing.tables import SEPARATORS, read_rows

SUFFIXES = {".json", ".jsonl", ".ndjson", ".gz", ".csv", ".tsv", ".parquet", ".txt"}


def read_records(source: str, split: str, fields: Set[str] = frozenset({"task_id"})) -> Iterable[object]:
    """A hub data set gives `split`, or else its first. A table's header is the first line with one of `fields`."""
    if not source:
        raise CLMTracingError("Name a file or a data set.")
    path = Path(source).expanduser()
    match path.suffix.lower():
        case ".json" | ".jsonl" | ".ndjson":
            return json_records(read_text(path), path.name)
        case ".gz":
            return json_records(decode_text(_unzip(path), path.name), path.name)
        case ".csv" | ".tsv":
            return _csv_records(read_text(path), path.name, fields)
        case ".parquet":
            return _parquet_records(path)
        case ".txt":
            return re.split(r"\n\s*\n(?=\S)", "\n".join(read_text(path).splitlines()))
    if path.is_file():
        raise CLMTracingError(f"{path.name}: data comes as {', '.join(sorted(SUFFIXES))}.")
    return _hub_records(source, split)


def convert_each[Converted](
    records: Iterable[object], source: str, convert: Callable[[object], Converted]
) -> Iterator[Converted]:
    """An error names its record."""
    for number, record in enumerate(records, 1):
        try:
            yield convert(record)
        except CLMTracingError as error:
            raise CLMTracingError(f"Record {number} of {source}: {error}.") from error


def _unzip(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CLMTracingError(f"{path.name} is not a whole gzip file.") from error


def json_records(text: str, name: str) -> Iterator[object]:
    """The records of a JSON array or of JSON Lines, since either is often saved under the other's suffix."""
    decoder, content, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := content.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise CLMTracingError(f"{name} is not valid JSON at line {error.lineno}: {error.msg}.") from error
        yield from value if isinstance(value, list) else [value]


def _csv_records(text: str, name: str, fields: Set[str]) -> Iterator[object]:
    # The header is the first line that names a known field, and it tells the separator.
    lines = text.splitlines(keepends=True)
    for skipped, line in enumerate(lines[:20]):
        separator = max(SEPARATORS, key=line.count)
        header = [cell.strip().lower() for _, row in read_rows(line, separator) for cell in row]
        if not fields.isdisjoint(header):
            for number, row in read_rows("".join(lines[skipped + 1 :]), separator):
                if any(cell.strip() for cell in row[len(header) :]):
                    raise CLMTracingError(f"Line {skipped + 1 + number} of {name} has more cells than the header.")
                yield dict(zip(header, row + [""] * len(header), strict=False))
            return
    raise CLMTracingError(f"{name} has no header with any of these fields: {', '.join(sorted(fields))}.")


def _parquet_records(path: Path) -> Iterator[object]:
    import pyarrow
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256):
            yield from batch.to_pylist()
    except pyarrow.ArrowInvalid as error:
        raise CLMTracingError(f"{path.name} is not a Parquet file: {explain(error)}") from error


def _hub_records(name: str, split: str) -> Iterator[object]:
    import datasets

    try:
        splits = datasets.load_dataset(name, streaming=True)
        yield from splits[split if split in splits else next(iter(splits))]
    except (OSError, ValueError, RuntimeError) as error:
        raise CLMTracingError(
            f"{name} is neither a file nor a data set that could be loaded ({explain(error)[:160]})."
        ) from error
