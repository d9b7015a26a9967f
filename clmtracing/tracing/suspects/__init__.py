"""Things that can be asked for a reply: one module for each protocol, and one for folders."""

from collections.abc import Sequence
from typing import Protocol

from clmtracing.errors import SuspectError


class Exhausted(SuspectError):
    """The trace's budget of queries or time has run out."""


class Suspect(Protocol):
    @property
    def routes(self) -> Sequence[str]:
        """The ways to put a prompt to it, such as `completion` and `chat`, the most direct first."""

    def ask(self, prompt: str, route: str) -> str:
        """The reply, or a SuspectError."""
