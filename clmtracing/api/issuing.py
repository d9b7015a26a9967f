"""Giving recipients their codes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from clmtracing.api.embedding import snapshot_for
from clmtracing.errors import CLMTracingError
from clmtracing.lists import RECIPIENT_HEADERS, read_list
from clmtracing.progress import Progress, Update, silent
from clmtracing.watermark.codes import letters_of
from clmtracing.workspace.recipients import Recipient, add_recipients, find_recipients, plan_recipients, set_revoked
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import Watermark, get_watermark

if TYPE_CHECKING:
    from clmtracing.api.models import Copies

_TYPED_CODE_LETTERS = range(3, 65)


def issue(
    workspace: Workspace,
    name: str,
    names: Sequence[str],
    *,
    code: str | None = None,
    skip_existing: bool = False,
    batch: int = 1,
    ray: str | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> list[str]:
    """Register recipients, and give the names added. A bad name refuses the whole list before any work starts.

    A method that trains for each recipient registers each one as their patch passes its check. It trains `batch`
    of them at once, here or on the Ray cluster at `ray`.
    """
    watermark = get_watermark(workspace, name)
    names, trains = [names] if isinstance(names, str) else names, watermark.design.settings.trains_each_recipient
    if not names:
        raise CLMTracingError("Name at least one recipient.")
    if code is not None and (not trains or len(names) > 1):
        raise CLMTracingError("A typed code needs the `per-recipient` method, and one recipient at a time.")
    if code is not None and len(letters_of(code)) not in _TYPED_CODE_LETTERS:
        raise CLMTracingError("A typed code has 3 to 64 letters or digits.")
    if batch < 1 or (batch > 1 and watermark.design.settings.method != "per-recipient"):
        raise CLMTracingError("A batch is of one recipient or, with the `per-recipient` method, of more.")
    planned = plan_recipients(workspace, watermark, names, code, skip_existing)
    if not trains:
        add_recipients(workspace, watermark, planned)
    elif planned:
        from clmtracing.api.models import Copies

        copies = Copies(workspace, watermark, device, progress)
        batches = [planned[start : start + batch] for start in range(0, len(planned), batch)]
        made = copies.train_on_cluster(ray, batches) if ray else _train_here(watermark, copies, batches)
        progress(Update("Issuing", 0, len(planned)))
        for done, (recipient, patch) in enumerate(made, 1):
            add_recipients(workspace, watermark, [recipient], patch)
            progress(Update("Issuing", done, len(planned)))
    return [recipient.name for recipient in planned]


def _train_here(
    watermark: Watermark, copies: "Copies", batches: Sequence[Sequence[Recipient]]
) -> Iterator[tuple[Recipient, bytes]]:
    for batch in batches:
        with snapshot_for(watermark, " ".join(one.code(watermark.space).text for one in batch)) as snapshot:
            yield from zip(batch, (patch.to_bytes() for patch in copies.make_patches(batch, snapshot)), strict=True)


def new_names(workspace: Workspace, name: str, names: Sequence[str], skip_existing: bool = False) -> list[str]:
    """The names that `issue` would add, or the error that it would raise."""
    planned = plan_recipients(workspace, get_watermark(workspace, name), names, None, skip_existing)
    return [recipient.name for recipient in planned]


def read_recipients(file: Path | str, column: str | None = None) -> list[str]:
    """The names in a text or CSV file."""
    return read_list(Path(file).expanduser(), RECIPIENT_HEADERS, column)


def recipients(workspace: Workspace, name: str, search: str = "", limit: int = -1) -> list[dict[str, str | None]]:
    return [_public(found) for found in find_recipients(workspace, get_watermark(workspace, name), search, limit)]


def revoke(workspace: Workspace, name: str, recipient: str, *, undo: bool = False) -> dict[str, str | None]:
    """Stop exporting a recipient's copy. They keep their code, so the copy that they hold can still be traced."""
    return _public(set_revoked(workspace, get_watermark(workspace, name), recipient, not undo))


def _public(recipient: Recipient) -> dict[str, str | None]:
    return {"name": recipient.name, "issued": recipient.issued, "revoked": recipient.revoked}
