"""Writing a copy: the base's files byte for byte, but for the patched entries."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from clmtracing.checkpoints.folders import Checkpoint, StoredTensor
from clmtracing.checkpoints.patches import STORED_DTYPES, Entries, Patch
from clmtracing.errors import CLMTracingError, ModelError
from clmtracing.files import require_unused, staged


def export_copy(base: Checkpoint, patch: Patch, out: Path, check: Callable[[Checkpoint], None] | None = None) -> None:
    """Write the copy beside `out`, and give it that name only once `check` has passed it."""
    require_unused(out)
    require_fit(patch, base)
    with staged(out) as draft:
        needed, free = sum(file.stat().st_size for file in base.files), shutil.disk_usage(draft.parent).free
        if needed > free:
            raise CLMTracingError(
                f"No space left for {out}: it needs {needed / 1e6:.0f} MB, {free / 1e6:.0f} are free."
            )
        draft.mkdir()
        for file in base.files:
            shutil.copyfile(file, draft / file.name)
        for name, entries in patch.entries.items():
            _overwrite(draft / base.tensors[name].file.name, base.tensors[name], entries)
        if check:
            check(Checkpoint(draft, str(out)))


def require_fit(patch: Patch, checkpoint: Checkpoint) -> None:
    for name, entries in patch.entries.items():
        stored = checkpoint.tensors.get(name)
        if (
            stored is None
            or STORED_DTYPES.get(stored.dtype) != entries.values.dtype
            or not entries.fits(int(np.prod(stored.shape)))
        ):
            raise ModelError(f"The patch does not fit {checkpoint.source}: {name} differs in name, size or dtype.")


def _overwrite(file: Path, stored: StoredTensor, entries: Entries) -> None:
    width = entries.values.element_size()
    tensor = np.memmap(file, dtype=np.uint8, mode="r+", offset=stored.offset, shape=(int(np.prod(stored.shape)), width))
    at = entries.indices if isinstance(entries.indices, slice) else entries.indices.numpy()
    tensor[at] = entries.values.contiguous().view(torch.uint8).view(-1, width).numpy()
