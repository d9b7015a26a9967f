"""Scoring completions, the paper's pass@all, and whether a difference between two models is more than noise."""

from collections.abc import Mapping, Sequence
from typing import SupportsFloat

import numpy as np

from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.harm.problems import Problem
from clmtracing.evaluation.harm.sandbox import run_programs
from clmtracing.evaluation.results import Comparison, Interval, Passes
from clmtracing.progress import Progress, silent

_RESAMPLES = 4000


def compare(ours: Passes, base: Passes) -> Comparison:
    """A paired bootstrap: both models are scored on the same draws of problems."""
    if ours.runs[0].keys() != base.runs[0].keys():
        raise CLMTracingError("The two sets of samples are for different problems, so they cannot be compared.")
    ks, size = sorted(ours.rates.keys() & base.rates.keys()), len(ours.runs[0])
    changes = np.array([np.subtract(ours.each(k), base.each(k)) for k in ks]).T  # (problems, ks)
    drawn = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLES) @ changes / size
    return Comparison(
        base={k: base.rates[k] for k in ks},
        change={k: _interval(changes[:, column].mean(), drawn[:, column]) for column, k in enumerate(ks)},
        pass_all=_interval(pass_all(changes.mean(0)), pass_all(drawn)),
    )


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
        runs=[{task: (sum(next(outcomes) == "passed" for _ in some), len(some)) for task, some in completions.items()}]
    )


def _interval(value: SupportsFloat, drawn: np.ndarray) -> Interval:
    return Interval(float(value), *np.percentile(drawn, [2.5, 97.5]).tolist())
