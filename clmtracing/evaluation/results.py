"""Measurements as records, which pages and commands can read without torch."""

from typing import Self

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


class Probe(BaseModel):
    watermark: str
    recipient: str
    wsr: dict[str, float]
    families: dict[str, Rate]
    base_families: dict[str, Rate] | None
    kl: float
