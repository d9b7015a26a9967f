"""A copy's files, patched as they are read."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from clmtracing.checkpoints.export import require_fit
from clmtracing.checkpoints.folders import Checkpoint
from clmtracing.checkpoints.patches import Patch

_CHUNK_BYTES = 1 << 20


class StreamedCopy:
    """The patch is held byte by byte, so a range that cuts through an entry gets no part of its original value."""

    def __init__(self, base: Checkpoint, patch: Patch) -> None:
        require_fit(patch, base)
        changes: dict[Path, list[tuple[np.ndarray, np.ndarray]]] = {}
        for name, (indices, values) in patch.entries.items():
            assert not isinstance(indices, slice), "a dense patch is as large as a copy"
            stored, width = base.tensors[name], values.element_size()
            places = stored.offset + indices.numpy()[:, None] * width + np.arange(width)
            changes.setdefault(stored.file, []).append((places.ravel(), values.contiguous().view(torch.uint8).numpy()))
        self._changes = {}
        for file, parts in changes.items():
            places, data = map(np.concatenate, zip(*parts, strict=True))
            order = places.argsort(kind="stable")
            self._changes[file] = places[order], data[order]

    def read(self, file: Path, span: range) -> Iterator[memoryview]:
        with file.open("rb") as source:
            source.seek(span.start)
            for start in span[::_CHUNK_BYTES]:
                chunk = np.fromfile(source, np.uint8, min(_CHUNK_BYTES, span.stop - start))
                if file in self._changes:
                    places, data = self._changes[file]
                    within = slice(*places.searchsorted([start, start + len(chunk)]))
                    chunk[places[within] - start] = data[within]
                yield chunk.data
