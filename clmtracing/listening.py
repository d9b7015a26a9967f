"""Serving a web application to other people's programs."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from clmtracing.errors import CLMTracingError

_SHUTDOWN_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Listener:
    host: str = "127.0.0.1"
    port: int = 8700
    certificate: Path | None = None
    """A TLS certificate chain, as PEM. Any host but loopback needs one."""
    key: Path | None = None
    """The certificate's private key, as PEM."""

    def serve(self, make_app: Callable[[], Any], started: Callable[[str], None]) -> None:
        """Until interrupted. `started` is given the URL once it takes connections."""
        if not 0 <= self.port < 2**16:
            raise CLMTracingError("A port is a number from 0 to 65535.")
        family, *_, address = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
        if not self.certificate and not ip_address(address[0]).is_loopback:
            raise CLMTracingError(
                f"On {self.host}, tokens and replies would cross the network in the clear: give --certificate and "
                "--key, or stay on 127.0.0.1 behind a proxy that adds TLS."
            )
        import uvicorn

        config = uvicorn.Config(
            make_app(),
            log_level="warning",
            ssl_certfile=self.certificate,
            ssl_keyfile=self.key,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        config.load()  # A bad certificate is refused before the URL is given out.
        with socket.create_server(address, family=family) as listener:
            shown = f"[{self.host}]" if ":" in self.host else self.host
            started(f"{'https' if self.certificate else 'http'}://{shown}:{listener.getsockname()[1]}")
            uvicorn.Server(config).run([listener])
