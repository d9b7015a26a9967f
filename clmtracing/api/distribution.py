"""Letting recipients download their own copies."""

import re
from collections.abc import Callable
from pathlib import Path

from clmtracing.errors import CLMTracingError
from clmtracing.listening import Listener
from clmtracing.progress import silent
from clmtracing.workspace.downloads import drop_token, list_downloads, renew_token
from clmtracing.workspace.recipients import get_recipient
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import get_watermark

REPO = "owner/model"


def new_token(workspace: Workspace, name: str, recipient: str) -> str:
    """A download token, in place of any that the recipient had. It is not stored, so it cannot be shown again."""
    watermark = get_watermark(workspace, name)
    found = get_recipient(workspace, watermark, recipient)
    found.require_active()
    return renew_token(workspace, watermark, found)


def revoke_token(workspace: Workspace, name: str, recipient: str) -> None:
    watermark = get_watermark(workspace, name)
    drop_token(workspace, watermark, get_recipient(workspace, watermark, recipient))


def downloads(workspace: Workspace, name: str) -> list[dict[str, object]]:
    return [one._asdict() for one in list_downloads(workspace, get_watermark(workspace, name))]


def distribute(
    workspace: Workspace,
    name: str,
    *,
    repo: str = REPO,
    listener: Listener | None = None,
    base: Path | None = None,
    started: Callable[[str], None] = print,
) -> None:
    """Serve until interrupted. `started` is given the URL once it takes connections."""
    watermark = get_watermark(workspace, name)
    if watermark.design.settings.is_baseline:
        raise CLMTracingError("A baseline changes whole tensors, so its copies are not streamed: use `export`.")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", repo, re.ASCII):
        raise CLMTracingError(f"{repo!r} is not a repository's name, such as owner/model.")

    def make_app() -> object:
        from clmtracing.api.models import Copies
        from clmtracing.distribution.hub import hub_app
        from clmtracing.distribution.repository import Repository

        copies = Copies(workspace, watermark, "cpu", silent, base)
        return hub_app(Repository(workspace, watermark, copies.checkpoint(), copies.patch), repo)

    (listener or Listener()).serve(make_app, started)
