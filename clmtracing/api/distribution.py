"""Letting recipients download their own copies."""

import re
import socket
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

from clmtracing.errors import CLMTracingError
from clmtracing.progress import silent
from clmtracing.workspace.downloads import drop_token, list_downloads, renew_token
from clmtracing.workspace.recipients import get_recipient
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import get_watermark

REPO, HOST, PORT = "owner/model", "127.0.0.1", 8700
_SHUTDOWN_SECONDS = 5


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
    host: str = HOST,
    port: int = PORT,
    certificate: Path | None = None,
    key: Path | None = None,
    base: Path | None = None,
    started: Callable[[str], None] = print,
) -> None:
    """Serve until interrupted. `started` is given the URL once it takes connections."""
    watermark = get_watermark(workspace, name)
    if watermark.design.settings.is_baseline:
        raise CLMTracingError("A baseline changes whole tensors, so its copies are not streamed: use `export`.")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", repo, re.ASCII):
        raise CLMTracingError(f"{repo!r} is not a repository's name, such as owner/model.")
    if not 0 <= port < 2**16:
        raise CLMTracingError("A port is a number from 0 to 65535.")
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if not certificate and not ip_address(address[0]).is_loopback:
        raise CLMTracingError(
            f"On {host}, tokens and copies would cross the network in the clear: give --certificate and --key, or "
            "stay on 127.0.0.1 behind a proxy that adds TLS."
        )
    import uvicorn

    from clmtracing.api.models import Copies
    from clmtracing.distribution.hub import hub_app
    from clmtracing.distribution.repository import Repository

    copies = Copies(workspace, watermark, "cpu", silent, base)
    app = hub_app(Repository(workspace, watermark, copies.checkpoint(), copies.patch), repo)
    config = uvicorn.Config(
        app, log_level="warning", ssl_certfile=certificate, ssl_keyfile=key, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
    )
    config.load()  # A bad certificate is refused before the URL is given out.
    with socket.create_server(address, family=family) as listener:
        shown = f"[{host}]" if ":" in host else host
        started(f"{'https' if certificate else 'http'}://{shown}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
