"""pass@k, the paper's pass@all, and whether a difference between two models is more than noise."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.harm.problems import Problem
from clmtracing.evaluation.harm.sandbox import run_programs
from clmtracing.progress import Progress, silent

KS = (1, 5, 10, 25)
_RESAMPLES = 4000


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


class Passes(BaseModel):
    counts: dict[str, tuple[int, int]]
    """For each problem, how many completions passed, and how many there were."""

    @property
    def rates(self) -> dict[int, float]:
        """Each k for which every problem has enough completions."""
        fewest = min(total for _, total in self.counts.values())
        return {k: float(self._each(k).mean()) for k in KS if k <= fewest}

    def against(self, base: "Passes") -> Comparison:
        """A paired bootstrap: both models are scored on the same draws of problems."""
        if self.counts.keys() != base.counts.keys():
            raise CLMTracingError("The two sets of samples are for different problems, so they cannot be compared.")
        ks, size = sorted(self.rates.keys() & base.rates.keys()), len(self.counts)
        changes = np.stack([self._each(k) - base._each(k) for k in ks], axis=1)  # (problems, ks)
        drawn = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLES) @ changes / size
        return Comparison(
            base={k: base.rates[k] for k in ks},
            change={k: _interval(changes[:, column].mean(), drawn[:, column]) for column, k in enumerate(ks)},
            pass_all=_interval(pass_all(changes.mean(0)), pass_all(drawn)),
        )

    def _each(self, k: int) -> np.ndarray:
        return np.array([pass_at_k(*self.counts[task], k) for task in sorted(self.counts)])


def pass_at_k(passed: int, total: int, k: int) -> float:
    """The unbiased estimate: the chance that k completions, drawn from these, hold one that passes."""
    return 1 - math.comb(total - passed, k) / math.comb(total, k)


def pass_all(changes: np.ndarray) -> np.ndarray:
    """Eq. 8, from each k's change in pass@k along the last axis."""
    losses: np.ndarray = np.maximum(0, -changes).sum(-1)
    return losses


def score_completions(
    problems: Mapping[str, Problem],
    completions: Mapping[str, Sequence[str]],
    workers: int | None = None,
    seconds: float | None = None,
    progress: Progress = silent,
) -> Passes:
    programs = [problems[task].program(one, seconds) for task, some in completions.items() for one in some]
    outcomes = iter(run_programs(programs, workers, progress))
    return Passes(
        counts={task: (sum(next(outcomes) == "passed" for _ in some), len(some)) for task, some in completions.items()}
    )


def _interval(value: np.ndarray, drawn: np.ndarray) -> Interval:
    return Interval(float(value), *np.percentile(drawn, [2.5, 97.5]).tolist())
