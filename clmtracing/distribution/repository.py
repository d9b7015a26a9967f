"""One watermark as a model repository, which looks different to each recipient."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from clmtracing.checkpoints.folders import Checkpoint
from clmtracing.checkpoints.patches import Patch
from clmtracing.checkpoints.streaming import StreamedCopy
from clmtracing.errors import ModelError
from clmtracing.files import stamp_of
from clmtracing.watermark.codes import normalise_name
from clmtracing.workspace.downloads import log_download, token_holder
from clmtracing.workspace.recipients import Recipient
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import Watermark

_COPIES_HELD = 32


class Repository:
    def __init__(
        self, workspace: Workspace, watermark: Watermark, base: Checkpoint, patch_of: Callable[[Recipient], Patch]
    ) -> None:
        self._workspace, self._watermark = workspace, watermark
        self._files = {file.name: (file, stamp_of(file)) for file in base.files}
        self.sizes = {name: stamp.size for name, (_, stamp) in self._files.items()}
        self._copy_of = lru_cache(_COPIES_HELD)(lambda recipient: StreamedCopy(base, patch_of(recipient)))

    def holder(self, token: str) -> Recipient | None:
        return token_holder(self._workspace, self._watermark, token)

    def object_id(self, recipient: Recipient, file: str = "") -> str:
        """The recipient's commit or, given a file, its ETag. Clients file what they cache under these."""
        return self._watermark.design.key.digest("download", f"{normalise_name(recipient.name)}\0{file}").hex()[:40]

    def fetch(self, recipient: Recipient, address: str, name: str, span: range) -> Iterator[memoryview]:
        """It is logged before the first byte is sent."""
        file, stamp = self._files[name]
        if stamp_of(file) != stamp:  # The patch would land in the wrong places, or on another model.
            raise ModelError(f"{file} has changed since it was checked.")
        copy = self._copy_of(recipient)
        log_download(self._workspace, self._watermark, recipient, address, name, span)
        return copy.read(file, span)
