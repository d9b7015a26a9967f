"""Choosing t entries of each linear layer (paper 3.4.1)."""

import numpy as np
from pydantic import BaseModel, Field

from clmtracing.errors import CLMTracingError
from clmtracing.selection.scores import Relevance, Scores, TensorScores
from clmtracing.settings import Settings, Strategy
from clmtracing.watermark.keys import Key

EMMARK_POOL = 10
"""EmMark draws its t entries from this many times t of the best."""


class SelectionSummary(BaseModel, arbitrary_types_allowed=True):
    selection: Strategy
    alpha: float
    beta: float
    t: int
    entries: int
    overlap: dict[Strategy, float]
    """The share of these entries that each other strategy would choose too."""
    indices: dict[str, np.ndarray] = Field(exclude=True, repr=False)


def summarise_selection(scores: Scores, settings: Settings, key: Key) -> SelectionSummary:
    chosen = select(scores, settings, key)
    entries, overlap = sum(map(len, chosen.values())), {}
    for strategy in scores.strategies:
        if strategy != settings.selection and settings.t <= scores.max_t:
            other = select(scores, settings.changed(selection=strategy), key)
            overlap[strategy] = sum(len(np.intersect1d(chosen[name], other[name], True)) for name in chosen) / entries
    return SelectionSummary(**settings.model_dump(), entries=entries, overlap=overlap, indices=chosen)


def select(scores: Scores, settings: Settings, key: Key) -> dict[str, np.ndarray]:
    """For each weight, sorted positions in the flattened tensor."""
    if settings.t > scores.max_t and settings.selection != "random":
        raise CLMTracingError(f"The stored scores reselect exactly up to t = {scores.max_t}: score again for more.")
    return {
        name: np.sort(_choose(tensor, settings, np.random.default_rng(key.seed(f"selection {name}"))))
        for name, tensor in scores.tensors.items()
    }


def composite(both: np.ndarray, relevance: Relevance, settings: Settings) -> np.ndarray:
    """S of Eq. 3, lower being better, from an array of (S_w, S_p).

    As published, 1 / S_w dwarfs S_p. The scale-free variant first divides each score by its mean over the tensor.
    """
    watermark, performance = both.astype(np.float64) + 1e-30
    if settings.selection == "scale-free":
        means = relevance.means.astype(np.float64) + 1e-30
        watermark, performance = watermark / means[0], performance / means[1]
    score: np.ndarray = settings.alpha / watermark + settings.beta * performance
    return score


def _choose(tensor: TensorScores, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    t = min(settings.t, tensor.size)
    if settings.selection == "random":
        return rng.choice(tensor.size, t, replace=False)
    if settings.selection == "emmark" and tensor.emmark_ranking is not None:
        return rng.choice(tensor.emmark_ranking[: EMMARK_POOL * t], t, replace=False)
    if settings.selection != "emmark" and tensor.relevance:
        return _lowest(tensor.relevance, settings, t)
    raise CLMTracingError(f"The scores that `{settings.selection}` needs have not been computed.")


def _lowest(relevance: Relevance, settings: Settings, t: int) -> np.ndarray:
    score = composite(relevance.scores, relevance, settings)
    near = np.flatnonzero(score <= np.partition(score, t - 1)[t - 1])
    watermark, performance = relevance.scores[:, near]
    # Ties go to the entry that is better on either score, which is what lets `contenders` drop the others.
    chosen: np.ndarray = relevance.indices[near[np.lexsort((performance, -watermark, score[near]))[:t]]]
    return chosen
