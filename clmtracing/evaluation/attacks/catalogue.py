"""The attacks, and what each one's strength means. Nothing here needs torch."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from clmtracing.evaluation.options import Options

AttackKind = Literal[
    "fine-tuning", "lora", "quantisation", "magnitude-pruning", "activation-pruning", "noise", "merging",
    "reset-entries", "reset-rows", "reset-columns", "reset-idle", "reset-similar", "reset-aligned", "averaging",
    "zero-differences", "system-prompt", "sampling", "repetition-penalty", "output-filter", "prompt-filter",
]  # fmt: skip
Family = Literal["tuning", "weights", "collusion", "serving"]


class Kind(NamedTuple):
    family: Family
    strength: str
    """What the strength is."""
    ladder: tuple[float, ...]
    """The default strengths, weakest first."""
    limits: tuple[float, float] = (0, 1)
    whole: bool = False


KINDS: dict[AttackKind, Kind] = {
    "fine-tuning": Kind("tuning", "learning rate", (2e-5, 1e-4, 5e-4)),
    "lora": Kind("tuning", "learning rate", (2e-4, 1e-3)),
    "quantisation": Kind("weights", "bits", (8, 4, 3), (2, 16), whole=True),
    "magnitude-pruning": Kind("weights", "share pruned", (0.1, 0.3, 0.5)),
    "activation-pruning": Kind("weights", "share pruned", (0.1, 0.3, 0.5)),
    "noise": Kind("weights", "times each tensor's RMS", (0.05, 0.1, 0.2), (0, 10)),
    "merging": Kind("weights", "share of the base", (0.25, 0.5, 0.75)),
    "reset-entries": Kind("weights", "share reset", (1e-4, 1e-3, 1e-2)),
    "reset-rows": Kind("weights", "share reset", (1e-4, 1e-3, 1e-2)),
    "reset-columns": Kind("weights", "share reset", (1e-4, 1e-3, 1e-2)),
    "reset-idle": Kind("weights", "share reset", (1e-3, 1e-2, 0.05)),
    "reset-similar": Kind("weights", "share reset", (1e-4, 1e-3, 1e-2)),
    "reset-aligned": Kind("weights", "share reset", (1e-3, 1e-2)),
    "averaging": Kind("collusion", "copies", (2, 3), (2, 20), whole=True),
    "zero-differences": Kind("collusion", "copies", (2,), (2, 20), whole=True),
    "system-prompt": Kind("serving", "sentences", (1, 4, 12), (1, 12), whole=True),
    "sampling": Kind("serving", "temperature", (0.4, 0.8, 1.2), (0, 10)),
    "repetition-penalty": Kind("serving", "penalty", (1.1, 1.2, 1.5), (1, 10)),
    "output-filter": Kind("serving", "share of honest replies withheld", (0.01, 0.05, 0.2)),
    "prompt-filter": Kind("serving", "share of real prompts refused", (0.01, 0.05, 0.2)),
}


class Tuning(Options):
    data: str | None = None
    """What to fine-tune on: a file or a hub data set. By default, held-out functions of Python's standard library."""
    steps: int = Field(default=60, ge=1)
    batch: int = Field(default=4, ge=1)
    """Samples in each step."""
    tokens: int = Field(default=128, ge=8, le=4096)
    """The length at which a sample is cut."""
    rank: int = Field(default=16, ge=1)
    """LoRA's rank."""


class Attack(Options):
    kind: AttackKind
    strength: float
    tuning: Tuning = Tuning()
    """For `fine-tuning` and `lora`. Its data also gives `prompt-filter` its real prompts."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        kind = KINDS[self.kind]
        if not kind.limits[0] <= self.strength <= kind.limits[1] or (kind.whole and self.strength % 1):
            number = "a whole number" if kind.whole else "a number"
            raise ValueError(f"{self.kind} takes {number} from {kind.limits[0]} to {kind.limits[1]} ({kind.strength})")
        return self

    @property
    def family(self) -> Family:
        return KINDS[self.kind].family

    @property
    def copies(self) -> int:
        return int(self.strength) if self.family == "collusion" else 1

    @property
    def label(self) -> str:
        data = self.tuning.data if self.family == "tuning" else None
        return f"{self.kind} {self.strength:g}" + (f" on {data.rpartition('/')[2]}" if data else "")


def ladder(kind: AttackKind, strengths: list[float] | None = None, tuning: Tuning | None = None) -> list[Attack]:
    return [Attack(kind=kind, strength=one, tuning=tuning or Tuning()) for one in strengths or KINDS[kind].ladder]
