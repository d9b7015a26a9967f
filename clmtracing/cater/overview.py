"""Rules as their owner sees them: what each one does, and what an attacker could tell from the outputs."""

import numpy as np
from pydantic import BaseModel

from clmtracing.cater.optimiser import visibility
from clmtracing.cater.rules import Rules, RuleSet
from clmtracing.cater.settings import CaterSettings

_SUPPORTS = (1, 2, 5)


class SetOverview(BaseModel):
    forms: tuple[str, ...]
    occurrences: int
    conditions: int
    visibility: float
    rules: dict[str, str] | None
    """Each condition's form. A secret."""
    ratios: list[float]
    """For each form, its frequency in the corpus over that in the marked corpus (the paper's Figure 7)."""
    unconditional_ratios: list[float]
    """The same, were every occurrence given the rarest form."""
    possible_conditions: int
    undecidable: dict[int, tuple[int, int]]
    """For each m, the conditions with at most m samples in the corpus: Theorem 3.1's lower bound, and the count."""


class Overview(BaseModel):
    name: str
    settings: CaterSettings
    sets: list[SetOverview]
    customers: list[str]
    smallest_p_value: float
    """What replies that followed every rule would reach."""
    example: str
    """A text from the corpus."""

    def set_rows(self) -> list[dict[str, object]]:
        return [
            {"forms": " | ".join(one.forms), **one.model_dump(include={"occurrences", "conditions", "visibility"})}
            for one in self.sets
        ]

    def rule_rows(self) -> list[dict[str, object]]:
        return [
            {"forms": " | ".join(one.forms), "condition": condition, "written as": form}
            for one in self.sets
            for condition, form in (one.rules or {}).items()
        ]

    def undecidable_rows(self) -> list[dict[str, object]]:
        return [
            {"forms": " | ".join(one.forms), "possible conditions": one.possible_conditions}
            | {f"samples ≤ {m}": f"{count} (bound: {bound})" for m, (bound, count) in one.undecidable.items()}
            for one in self.sets
        ]


def overview(name: str, rules: Rules, customers: list[str], customer: str, secrets: bool) -> Overview:
    chosen = [one.variants[at] for one, at in zip(rules.sets, rules.drawn(customer), strict=True)]
    shares = [one.variants.count(forms) / len(one.variants) for one, forms in zip(rules.sets, chosen, strict=True)]
    return Overview(
        name=name,
        settings=rules.settings,
        sets=[_set_overview(one, forms, secrets) for one, forms in zip(rules.sets, chosen, strict=True)],
        customers=customers,
        smallest_p_value=float(np.prod(shares)),
        example=rules.example,
    )


def _set_overview(rules: RuleSet, chosen: list[int], secrets: bool) -> SetOverview:
    forms, seen, possible = rules.equivalents.forms, np.array([*rules.seen.values()]), rules.possible_conditions
    clean, total = seen.sum(0), int(seen.sum())
    marked = clean - rules.counts.sum(0) + np.bincount(chosen, rules.counts.sum(1), len(forms))
    unconditional = total * (np.arange(len(forms)) == clean.argmin())
    return SetOverview(
        forms=forms,
        occurrences=total,
        conditions=len(chosen),
        visibility=visibility(rules.counts, np.array(chosen)),
        rules=dict(zip(rules.rows, (forms[form] for form in chosen), strict=True)) if secrets else None,
        ratios=((clean + 1) / (marked + 1)).tolist(),
        unconditional_ratios=((clean + 1) / (unconditional + 1)).tolist(),
        possible_conditions=possible,
        undecidable={
            m: (max(0, possible - total // (m + 1)), possible - int((seen.sum(1) > m).sum())) for m in _SUPPORTS
        },
    )
