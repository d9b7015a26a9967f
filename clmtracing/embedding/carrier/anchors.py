"""Texts on which training holds the detectors' input close to what it is in the base."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.carrier.margins import Row
from clmtracing.embedding.carrier.prompts import Prompts
from clmtracing.embedding.carrier.strays import Strays
from clmtracing.embedding.packing import hidden_states
from clmtracing.watermark.design import Design

_DRIFT_WEIGHT, _COLOURING_WEIGHT = 6000.0, 1500.0
_ANSWERS, _ANSWER_TOKENS = 300, 16
_OPENINGS, _OPENINGS_PER_STEP = 2000, 24


class Anchor(NamedTuple):
    row: Row
    states: Tensor
    """The base's, on as many of the row's last tokens as are held."""


class Anchors:
    """Made while the model is the base."""

    def __init__(self, model: Model, design: Design, reader: torch.nn.Module, strays: Strays, prompts: Prompts) -> None:
        self._model, self._reader = model, reader
        rng, prompter = design.key.rng("drift"), model.prompter
        self.texts = [strays.ordinary(rng) for _ in range(min(design.settings.steps, 2 * len(design.samples)))]
        self._ordinary = self._anchored([*map(Row, self.texts)])
        self.typical_states = torch.cat([anchor.states for anchor in self._ordinary[:200]]).float()
        self._variance = self.typical_states.var(0).sum()
        # The words of a reply must look as they always do, or their positions could not be read from them.
        answered = []
        for _ in self.texts[:_ANSWERS]:
            wrap = rng.choice([prompter.raw, prompter.random_wrapper(rng, design)])
            row = prompts.triggered(wrap, rng.choice(design.triggers + design.natural))
            answer = [strays.any_token(rng) for _ in range(_ANSWER_TOKENS)]
            answered.append(row._replace(tokens=(*row.tokens, *answer)))
        self._answered = self._anchored(answered, _ANSWER_TOKENS)
        # A small change can decide whether a text's second token is an attention sink too.
        pairs = [Row((rng.choice(self.texts)[0], rng.choice(rng.choice(self.texts)))) for _ in range(_OPENINGS)]
        self._openings = self._anchored([*dict.fromkeys(pairs)], 1)

    def draw(self, step: int, rng: random.Random) -> list[Anchor]:
        """Some openings, an answered trigger and, last, an ordinary text."""
        openings = rng.sample(self._openings, min(len(self._openings), _OPENINGS_PER_STEP))
        return [*openings, self._answered[step % len(self._answered)], self._ordinary[step % len(self._ordinary)]]

    def cost(self, drawn: Sequence[Anchor], states: Sequence[Tensor], strictness: float) -> tuple[Tensor, float]:
        """The penalty for a draw, given each row's states now, and the drift alone."""
        *openings, answer, ordinary = (
            (now[-len(anchor.states) :] - anchor.states).square().sum(1).mean() / self._variance
            for anchor, now in zip(drawn, states, strict=True)
        )
        drift = ordinary + sum(openings) / len(openings)
        return strictness * _DRIFT_WEIGHT * drift + _COLOURING_WEIGHT * answer, drift.item()

    def _anchored(self, rows: Sequence[Row], last: int = 0) -> list[Anchor]:
        """Held on their `last` tokens or, by default, on all."""
        states = hidden_states(self._model, [row.tokens for row in rows], self._reader)
        return [Anchor(row, base[-last:]) for row, base in zip(rows, states, strict=True)]
