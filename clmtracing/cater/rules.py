"""Fitted rules. Each set has a list of nearly optimal variants, and the key draws one for each customer."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from clmtracing.cater.settings import CaterSettings
from clmtracing.cater.sites import Equivalents, Site
from clmtracing.watermark.codes import normalise_name
from clmtracing.watermark.keys import Key


def condition_of(site: Site, features: Sequence[int]) -> str:
    return ", ".join(site.context[feature] for feature in features)


class RuleSet(BaseModel):
    equivalents: Equivalents
    features: tuple[int, ...]
    """Which features of a site's context make its condition."""
    possible_conditions: int
    seen: dict[str, list[int]]
    """For each condition in the corpus, the commonest first, how often it had each form."""
    variants: list[list[int]] = Field(repr=False)
    """In each, a form for each of the first conditions. The rarer ones are left as they come."""
    visibility: float

    @cached_property
    def rows(self) -> dict[str, int]:
        return dict(zip(self.seen, range(len(self.variants[0])), strict=False))

    @cached_property
    def counts(self) -> np.ndarray:
        """(conditions with a rule, forms)"""
        return np.array([self.seen[condition] for condition in self.rows])

    def row_of(self, site: Site) -> int | None:
        return self.rows.get(condition_of(site, self.features))


class Prompt(NamedTuple):
    text: str
    is_request: bool
    """If not, it is the opening of a text, to be continued."""


class Rules(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    settings: CaterSettings
    key: Key = Field(repr=False)
    sets: list[RuleSet]
    prompts: list[Prompt] = Field(repr=False)
    """From the corpus, so that they owe nothing to the key."""
    example: str = Field(repr=False)

    @cached_property
    def by_equivalents(self) -> dict[Equivalents, int]:
        return {one.equivalents: index for index, one in enumerate(self.sets)}

    def drawn(self, customer: str = "") -> list[int]:
        """Each set's variant for that customer, or with no name for the owner."""
        rng = self.key.rng("variants", normalise_name(customer))
        return [rng.randrange(len(one.variants)) for one in self.sets]

    def choose(self, site: Site, drawn: Sequence[int]) -> int:
        rules = self.sets[index := self.by_equivalents[site.equivalents]]
        return site.form if (row := rules.row_of(site)) is None else rules.variants[drawn[index]][row]

    def count(self, sites: Iterable[Site]) -> list[np.ndarray]:
        """For each set, (conditions with a rule, forms)."""
        counts = [np.zeros_like(one.counts) for one in self.sets]
        for site, times in Counter(sites).items():
            index = self.by_equivalents[site.equivalents]
            if (row := self.sets[index].row_of(site)) is not None:
                counts[index][row, site.form] += times
        return counts
