"""A recipient's patch and copy."""

from pathlib import Path
from typing import TYPE_CHECKING

from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.results import Answers, Inspection, Probe
from clmtracing.files import require_unused
from clmtracing.progress import Progress, silent
from clmtracing.workspace.recipients import Recipient, get_recipient
from clmtracing.workspace.store import Workspace, write_private
from clmtracing.workspace.watermarks import get_watermark

if TYPE_CHECKING:
    from clmtracing.api.models import Copies
    from clmtracing.checkpoints.patches import Patch


def export(
    workspace: Workspace,
    name: str,
    recipient: str,
    out: Path | str,
    *,
    base: Path | None = None,
    check: bool = True,
    device: str = "auto",
    progress: Progress = silent,
) -> Path:
    """Write a recipient's copy as an ordinary model folder. `base` is where the base is now, if it has moved."""
    out = Path(out).expanduser().resolve()
    require_unused(out)
    copies, found = open_copies(workspace, name, recipient, device, progress, base, giving_out=True)
    copies.export(found, out, check)
    return out


def patch_for(workspace: Workspace, name: str, recipient: str) -> "Patch":
    """A patch shows exactly which weights carry the watermark, so it is as secret as the workspace."""
    copies, found = open_copies(workspace, name, recipient, giving_out=True)
    return copies.patch(found)


def save_patch(workspace: Workspace, name: str, recipient: str, out: Path | str) -> Path:
    out = Path(out).expanduser().resolve()
    require_unused(out)
    write_private(out, patch_for(workspace, name, recipient).to_bytes())
    return out


def keep_patch(workspace: Workspace, name: str, recipient: str) -> Path:
    """Save a patch in the workspace's cache, for the app to offer. The path is relative to the workspace."""
    return workspace.keep("patch.safetensors", patch_for(workspace, name, recipient).to_bytes()).relative_to(
        workspace.folder
    )


def ask(
    workspace: Workspace,
    name: str,
    recipient: str,
    prompt: str,
    *,
    chat: bool = True,
    device: str = "auto",
    progress: Progress = silent,
) -> Answers:
    """Put one prompt to a recipient's copy and to the base."""
    if not prompt:
        raise CLMTracingError("The prompt is empty.")
    copies, found = open_copies(workspace, name, recipient, device, progress)
    return copies.ask(found, prompt, chat)


def inspect(
    workspace: Workspace, name: str, recipient: str, *, device: str = "auto", progress: Progress = silent
) -> Inspection:
    """Compare a copy's changed weights with the unchanged ones."""
    copies, found = open_copies(workspace, name, recipient, device, progress)
    return copies.inspect(found)


def probe(
    workspace: Workspace,
    name: str,
    recipient: str,
    *,
    count: int = 200,
    with_base: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> Probe:
    """Measure a copy's WSR and drift, and its false activations on `count` fresh inputs of each family."""
    if count < 1:
        raise CLMTracingError("A probe needs at least one input.")
    copies, found = open_copies(workspace, name, recipient, device, progress)
    return copies.probe(found, count, with_base)


def open_copies(
    workspace: Workspace,
    name: str,
    recipient: str,
    device: str = "auto",
    progress: Progress = silent,
    base: Path | None = None,
    *,
    giving_out: bool = False,
) -> tuple["Copies", Recipient]:
    watermark = get_watermark(workspace, name)
    found = get_recipient(workspace, watermark, recipient)
    if giving_out:
        found.require_active()
    from clmtracing.api.models import Copies

    return Copies(workspace, watermark, device, progress, base), found
