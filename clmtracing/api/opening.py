"""Opening a model that is no watermark's base: a suspect, or an imitator."""

from typing import TYPE_CHECKING

from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.progress import Progress, Update

if TYPE_CHECKING:
    from clmtracing.checkpoints.loading import Model


def open_model(source: str, device: str, progress: Progress, *, trust_remote_code: bool = False) -> "Model":
    """A wrong name is refused before torch is imported, which takes seconds."""
    progress(Update("Loading the model"))
    checkpoint = find_checkpoint(source)
    from clmtracing.checkpoints.loading import load_model

    return load_model(checkpoint, device, trust_remote_code=trust_remote_code)
