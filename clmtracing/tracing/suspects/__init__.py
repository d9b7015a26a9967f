"""Things that can be asked for a reply: one module for each protocol, and one for folders."""

from collections.abc import Sequence
from typing import Protocol

from clmtracing.errors import SuspectError


class Fatal(SuspectError):
    """Asking in another way would not help: the host is not there, or the trace's budget has run out."""


class Stalled(SuspectError):
    """A reply that passed the limit on time or size."""


class Refused(SuspectError):
    """An HTTP status other than success."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Suspect(Protocol):
    @property
    def protocol(self) -> str: ...

    @property
    def model(self) -> str | None: ...

    @property
    def routes(self) -> Sequence[str]:
        """The ways to put a prompt to it, such as `completion` and `chat`, the most direct first."""

    def ask(self, prompt: str, route: str) -> str:
        """The reply, or a SuspectError."""
