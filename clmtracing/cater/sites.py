"""What text and code have in common: places that offer a choice, and what their context says."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol


class Equivalents(NamedTuple):
    forms: tuple[str, ...]
    tag: str = ""
    """The part of speech that the words must have, if any; or `local` for a variable's names."""

    def __str__(self) -> str:
        return " | ".join(self.forms)


class Site(NamedTuple):
    equivalents: Equivalents
    context: tuple[str, ...]
    """Features that are the same whichever form is chosen, here or at any other site."""
    form: int


class Reading(NamedTuple):
    sites: list[Site]
    write: Callable[[Sequence[int]], str]
    """The passage, with that form at each site."""


class Reader(Protocol):
    def read(self, passages: Sequence[str]) -> Iterator[Reading]: ...
