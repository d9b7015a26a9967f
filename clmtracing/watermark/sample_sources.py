"""Where regularisation samples come from: the standard library, a file, or a data set on the hub."""

from collections.abc import Iterable, Iterator
from itertools import islice

from clmtracing.errors import CLMTracingError
from clmtracing.records import read_records
from clmtracing.watermark.samples import FIELD_NAMES, Sample, sample_from
from clmtracing.watermark.stdlib_samples import stdlib_samples

_MAX_CHARACTERS = 8000


def load_samples(source: str | None, count: int) -> list[Sample]:
    """The first `count` usable samples of the source."""
    if source is None:
        return list(stdlib_samples("train")[:count])
    samples = list(islice(_samples(read_records(source, "train", FIELD_NAMES), source), count))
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
