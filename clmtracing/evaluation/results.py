"""Measurements as records, which pages and commands can read without torch."""

import math
from statistics import fmean
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel

from clmtracing.evaluation.attacks.catalogue import Attack

KS = (1, 5, 10, 25)


class Rate(BaseModel):
    """A count, with the exact (Clopper-Pearson) 95% interval of its rate."""

    activations: int
    inputs: int
    low: float
    high: float

    @classmethod
    def of(cls, activations: int, inputs: int) -> Self:
        from scipy.stats import binomtest

        low, high = binomtest(activations, inputs).proportion_ci()
        return cls(activations=activations, inputs=inputs, low=low, high=high)


class Drift(BaseModel):
    """Against the base, on held-out code. KL is in nats a token."""

    kl: float
    top1_agreement: float
    perplexity: float
    base_perplexity: float


class Passes(BaseModel):
    runs: list[dict[str, tuple[int, int]]]
    """For each seed and problem, how many completions passed, and how many there were."""

    @property
    def rates(self) -> dict[int, float]:
        """pass@k, for each k for which every problem has enough completions."""
        fewest = min(total for run in self.runs for _, total in run.values())
        return {k: fmean(self.each(k)) for k in KS if k <= fewest}

    def each(self, k: int) -> list[float]:
        """For each problem, the unbiased estimate: the chance that k of its completions hold one that passes."""
        return [
            fmean(1 - math.comb(total - passed, k) / math.comb(total, k) for passed, total in counts)
            for counts in ([run[task] for run in self.runs] for task in sorted(self.runs[0]))
        ]


class Interval(NamedTuple):
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float


class Comparison(BaseModel):
    """A model against its base, on the same problems."""

    base: dict[int, float]
    change: dict[int, Interval]
    pass_all: Interval

    @property
    def harmed(self) -> bool:
        """pass@all counts losses and not gains, so noise alone lifts it above 0. The intervals decide."""
        return any(change.high < 0 for change in self.change.values())


class Score(BaseModel):
    passes: Passes
    comparison: Comparison | None = None
    unanswered: int = 0
    """Problems with no completion, which are left out."""

    def as_row(self) -> dict[str, object]:
        row: dict[str, object] = {f"pass@{k}": rate for k, rate in self.passes.rates.items()}
        if found := self.comparison:
            row |= {f"base pass@{k}": rate for k, rate in found.base.items()}
            row |= {f"change in pass@{k}": change._asdict() for k, change in found.change.items()}
            row |= {"pass@all": found.pass_all._asdict(), "harm beyond noise": found.harmed}
        return row | {"problems": len(self.passes.runs[0]), "unanswered": self.unanswered}


class Harm(BaseModel):
    drift: Drift
    scores: dict[str, Score]

    def as_rows(self) -> list[dict[str, object]]:
        """In percent."""
        return [
            {"problems": source, "k": k, "base": round(100 * found.base[k], 1)}
            | {name: round(100 * value, 1) for name, value in zip(("change", "from", "to"), change, strict=True)}
            for source, score in self.scores.items()
            if (found := score.comparison)
            for k, change in found.change.items()
        ]


class Detection(BaseModel):
    """`framed` is a verdict that names somebody who leaked nothing. CodeMark has no WSR, and its bound is its p."""

    wsr: float | None
    verdict: Literal["traced", "inconclusive", "no-evidence", "framed"]
    ownership_bound: float


class Survival(BaseModel):
    attack: Attack
    detection: Detection
    damage: Drift

    def as_row(self) -> dict[str, object]:
        return {
            "attack": self.attack.label,
            "WSR": self.detection.wsr,
            "verdict": self.detection.verdict,
            "KL": float(f"{self.damage.kl:.3g}"),
            "top-1 agreement": round(self.damage.top1_agreement, 3),
            "perplexity": float(f"{self.damage.perplexity:.3g}"),
        }


class Probe(BaseModel):
    watermark: str
    recipient: str
    wsr: dict[str, float]
    families: dict[str, Rate]
    base_families: dict[str, Rate] | None
    kl: float


class Answers(BaseModel):
    """What a copy and its base say to one prompt."""

    prompt: str
    copy_reply: str
    base_reply: str
    activated: bool


class TensorChanges(BaseModel):
    """A ratio is the largest changed entry, or the longest changed row or column, over the base's largest."""

    OUTLYING: ClassVar[float] = 1.1

    name: str
    block: int
    role: str
    changed: int
    within_range: float
    entry_ratio: float
    row_ratio: float
    column_ratio: float
    outlying_rows: int
    outlying_columns: int


class Inspection(BaseModel):
    changed: int
    parameters: int
    changed_range: tuple[float, float]
    unchanged_range: tuple[float, float]
    within_range: float
    tensors: list[TensorChanges]
    bin_edges: list[float]
    changed_shares: list[float]
    unchanged_shares: list[float]

    @property
    def outlying_lines(self) -> int:
        return sum(tensor.outlying_rows + tensor.outlying_columns for tensor in self.tensors)


class Lineage(BaseModel):
    """The white-box check's outcome."""

    suspect: str
    derived: bool
    wsr: float
    activations: int
    triggers: int
    control_activations: int

    @property
    def headline(self) -> str:
        return (
            "The suspect derives from this base" if self.derived else "No sign that the suspect derives from this base"
        )

    @property
    def sentences(self) -> list[str]:
        return [
            f"With a patch written in, {self.activations} of {self.triggers} triggers fired (WSR {self.wsr:.0%}), and "
            f"{self.control_activations} control prompts did.",
            "This check names no recipient and has no bound. Any close relative of the base, its parent too, can pass.",
        ]
