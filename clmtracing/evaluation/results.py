"""Measurements as records, which pages and commands can read without torch."""

from typing import ClassVar, Self

from pydantic import BaseModel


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
