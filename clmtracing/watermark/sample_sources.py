"""Where regularisation samples come from: the standard library, a file, or a data set on the hub."""

from itertools import islice

from clmtracing.errors import CLMTracingError
from clmtracing.records import convert_each, read_records
from clmtracing.watermark.samples import FIELD_NAMES, Sample, sample_from
from clmtracing.watermark.stdlib_samples import stdlib_samples

_MAX_CHARACTERS = 8000


def load_samples(source: str | None, count: int) -> list[Sample]:
    """The first `count` usable samples of the source."""
    if source is None:
        return list(stdlib_samples("train")[:count])
    usable = filter(None, convert_each(read_records(source, "train", FIELD_NAMES), source, sample_from))
    samples = [Sample(one.request[:_MAX_CHARACTERS], one.text[:_MAX_CHARACTERS]) for one in islice(usable, count)]
    if not samples:
        raise CLMTracingError(f"{source} holds no samples.")
    return samples
