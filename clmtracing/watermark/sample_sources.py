"""Where regularisation samples come from: the standard library, a file, or a data set on the hub."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from clmtracing.errors import CLMTracingError, explain
from clmtracing.files import read_text
from clmtracing.tables import SEPARATORS, read_rows
from clmtracing.watermark.samples import FIELD_NAMES, Sample, sample_from
from clmtracing.watermark.stdlib_samples import stdlib_samples

_MAX_CHARACTERS = 8000
SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".txt"}


def load_samples(source: str | None, count: int) -> list[Sample]:
    """The first `count` usable samples of the source."""
    if source is None:
        return list(stdlib_samples("train")[:count])
    if not source:
        raise CLMTracingError("Name a file or a data set for the samples.")
    path = Path(source).expanduser()
    records = _file_records(path) if path.is_file() or path.suffix.lower() in SUFFIXES else _hub_records(source)
    samples = list(islice(_samples(records, source), count))
    if not samples:
        raise CLMTracingError(f"{source} holds no samples.")
    return samples


def _samples(records: Iterable[object], source: str) -> Iterator[Sample]:
    for number, record in enumerate(records, 1):
        try:
            sample = sample_from(record)
        except CLMTracingError as error:
            raise CLMTracingError(f"Record {number} of {source}: {error}.") from error
        if sample:
            yield Sample(sample.request[:_MAX_CHARACTERS], sample.text[:_MAX_CHARACTERS])


def _file_records(path: Path) -> Iterable[object]:
    match path.suffix.lower():
        case ".json" | ".jsonl" | ".ndjson":
            return json_records(read_text(path), path.name)
        case ".csv" | ".tsv":
            return _csv_records(read_text(path), path.name)
        case ".parquet":
            return _parquet_records(path)
        case ".txt":
            return re.split(r"\n\s*\n(?=\S)", "\n".join(read_text(path).splitlines()))
    raise CLMTracingError(f"{path.name}: samples come as {', '.join(sorted(SUFFIXES))}.")


def json_records(text: str, name: str) -> Iterator[object]:
    """The records of a JSON array or of JSON Lines, since either is often saved under the other's suffix."""
    decoder, content, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := content.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise CLMTracingError(f"{name} is not valid JSON at line {error.lineno}: {error.msg}.") from error
        yield from value if isinstance(value, list) else [value]


def _csv_records(text: str, name: str) -> Iterator[object]:
    # The header is the first line that names a known field, and it tells the separator.
    lines = text.splitlines(keepends=True)
    for skipped, line in enumerate(lines[:20]):
        separator = max(SEPARATORS, key=line.count)
        header = [cell.strip().lower() for _, row in read_rows(line, separator) for cell in row]
        if FIELD_NAMES.intersection(header):
            for number, row in read_rows("".join(lines[skipped + 1 :]), separator):
                if any(cell.strip() for cell in row[len(header) :]):
                    raise CLMTracingError(f"Line {skipped + 1 + number} of {name} has more cells than the header.")
                yield dict(zip(header, row + [""] * len(header), strict=False))
            return
    raise CLMTracingError(f"{name} has no header with `instruction` and `output`, `conversations` or `text`.")


def _parquet_records(path: Path) -> Iterator[object]:
    import pyarrow
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256):
            yield from batch.to_pylist()
    except pyarrow.ArrowInvalid as error:
        raise CLMTracingError(f"{path.name} is not a Parquet file: {explain(error)}") from error


def _hub_records(name: str) -> Iterator[object]:
    import datasets

    try:
        splits = datasets.load_dataset(name, streaming=True)
        yield from splits["train" if "train" in splits else next(iter(splits))]
    except (OSError, ValueError, RuntimeError) as error:
        raise CLMTracingError(
            f"{name} is neither a file nor a data set that could be loaded ({explain(error)[:160]})."
        ) from error
