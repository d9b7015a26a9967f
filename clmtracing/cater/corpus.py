"""Reading corpora and saved outputs, and writing a marked file in the form that it came in."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from clmtracing.errors import CLMTracingError
from clmtracing.files import read_text, require_size
from clmtracing.records import SUFFIXES, convert_each, json_records, read_records
from clmtracing.watermark.samples import FIELD_NAMES, Sample, sample_from

_DOCUMENTS = {".py", ".md", ".rst", ".txt"}
_JSON = {".json", ".jsonl", ".ndjson"}
_ANSWER_FIELDS = ("output", "response", "completion", "text", "content", "code")


def read_corpus(source: str, field: str | None = None) -> list[Sample]:
    """A file of records, a hub data set, one document, or a folder of documents."""
    path = Path(source).expanduser()
    files = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in _DOCUMENTS and file.is_file()]
    require_size(source, *files, path)
    if path.is_dir() or (path.is_file() and path.suffix.lower() not in SUFFIXES):
        samples = [sample_from(read_text(file)) for file in (files if path.is_dir() else [path])]
    else:
        headers = {field.lower()} if field else FIELD_NAMES.union(_ANSWER_FIELDS)
        samples = list(convert_each(read_records(source, "train", headers), source, partial(_sample, field)))
    if not any(samples):
        raise CLMTracingError(f"{source} holds no text.")
    return list(filter(None, samples))


def _sample(field: str | None, record: object) -> Sample | None:
    if isinstance(record, Mapping) and (field or FIELD_NAMES.isdisjoint(map(_label, record))):
        record = {"text": record[_answer_field(record, field)]}
    return sample_from(record)


def marked_file(file: Path, mark: Callable[[str], str], field: str | None = None) -> tuple[bytes, int, int]:
    """The new file, how many texts it has, and how many of them changed. A record's other fields are kept."""
    require_size(file.name, file)
    if file.suffix.lower() in SUFFIXES - _JSON - _DOCUMENTS:
        raise CLMTracingError(f"{file.name} cannot be rewritten: give JSON Lines, JSON, or a file of text or Python.")
    text = read_text(file)
    if file.suffix.lower() not in _JSON:
        return (marked := mark(text)).encode(), 1, marked != text
    records = list(convert_each(json_records(text, file.name), file.name, partial(_marked_record, mark, field)))
    lines, changed = [line for line, _ in records], sum(differs for _, differs in records)
    written = "[\n{}\n]".format(",\n".join(lines)) if text.lstrip().startswith("[") else "\n".join(lines)
    # JSON may hold half of a surrogate pair, which this writes as JSON's own escape.
    return f"{written}\n".encode(errors="backslashreplace"), len(lines), changed


def _marked_record(mark: Callable[[str], str], field: str | None, record: object) -> tuple[str, bool]:
    """As JSON, and whether it changed."""
    holder: dict[str, Any] = record if isinstance(record, dict) else {field or "text": record}
    if before := holder[name := _answer_field(holder, field)]:
        holder[name] = mark(before)
    return json.dumps(holder if holder is record else holder[name], ensure_ascii=False), holder[name] != before


def _answer_field(record: Mapping[str, object], field: str | None) -> str:
    names, wanted = {_label(name): name for name in record}, [_label(field)] if field else _ANSWER_FIELDS
    for name in (names[label] for label in wanted if label in names):
        if isinstance(record[name], str | None):
            return name
    raise CLMTracingError(f"it has no text in a field named {' or '.join(wanted)}; choose one with --field")


def _label(name: object) -> str:
    return str(name).strip().lower()
