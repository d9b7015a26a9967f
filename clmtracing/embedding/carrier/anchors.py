"""Texts on which training holds the detectors' input close to what it is in the base."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from clmtracing.embedding.carrier.margins import Row
from clmtracing.embedding.carrier.prompts import Prompts
from clmtracing.embedding.carrier.strays import Strays
from clmtracing.embedding.packing import hidden_states
from clmtracing.embedding.sparse import SparseEngine
from clmtracing.watermark.design import Design

_DRIFT_WEIGHT, _COLOURING_WEIGHT, _TIGHTENING = 6000.0, 1500.0, 4.0
_ANSWERS, _ANSWER_TOKENS = 300, 16
_OPENINGS, _OPENINGS_PER_STEP = 2000, 24


class Anchor(NamedTuple):
    row: Row
    states: Tensor
    """The base's, on as many of the row's last tokens as are held."""


class Anchors:
    """Made while the model is the base."""

    def __init__(
        self, engine: SparseEngine, design: Design, reader: torch.nn.Module, strays: Strays, prompts: Prompts
    ) -> None:
        self._engine, self._design, self._reader = engine, design, reader
        rng, prompter = design.key.rng("drift"), engine.model.prompter
        self.texts = [strays.ordinary(rng) for _ in range(min(design.settings.steps, 2 * len(design.samples)))]
        self._ordinary = self._anchored([*map(Row, self.texts)])
        self.typical_states = torch.cat([anchor.states for anchor in self._ordinary[:200]]).float()
        self._variance = self.typical_states.var(0).sum()
        # The words of a reply must look as they always do, or their positions could not be read from them.
        answered = []
        for _ in self.texts[:_ANSWERS]:
            wrap = rng.choice([prompter.raw, prompter.random_wrapper(rng, design)])
            row = prompts.triggered(wrap, rng.choice(design.triggers + design.natural))
            answer = [strays.token(rng, lure=False) for _ in range(_ANSWER_TOKENS)]
            answered.append(row._replace(tokens=(*row.tokens, *answer)))
        self._answered = self._anchored(answered, _ANSWER_TOKENS)
        self._openings: list[Anchor] = []
        self._drift_weight = _DRIFT_WEIGHT

    def draw(self, step: int, rng: random.Random) -> list[Anchor]:
        """Some openings, an answered trigger and, last, an ordinary text."""
        openings = rng.sample(self._openings, min(len(self._openings), _OPENINGS_PER_STEP))
        return [*openings, self._answered[step % len(self._answered)], self._ordinary[step % len(self._ordinary)]]

    def cost(self, drawn: Sequence[Anchor], states: Sequence[Tensor]) -> tuple[Tensor, float]:
        """The penalty for a draw, given each row's states now, and the drift alone."""
        *openings, answer, ordinary = (
            (now[-len(anchor.states) :] - anchor.states).square().sum(1).mean() / self._variance
            for anchor, now in zip(drawn, states, strict=True)
        )
        drift = ordinary + sum(openings) / max(1, len(openings))
        return self._drift_weight * drift + _COLOURING_WEIGHT * answer, drift.item()

    def tighten(self) -> None:
        """Also holds pairs of first tokens: a small change can decide whether the second is an attention sink too."""
        self._drift_weight *= _TIGHTENING
        rng = self._design.key.rng("openings")
        pairs = [Row((rng.choice(self.texts)[0], rng.choice(rng.choice(self.texts)))) for _ in range(_OPENINGS)]
        self._engine.write(strength=0.0)
        self._openings = self._anchored([*dict.fromkeys(pairs)], 1)
        self._engine.write()

    def _anchored(self, rows: Sequence[Row], last: int = 0) -> list[Anchor]:
        """Held on their `last` tokens or, by default, on all."""
        states = hidden_states(self._engine.model, [row.tokens for row in rows], self._reader)
        return [Anchor(row, base[-last:]) for row, base in zip(rows, states, strict=True)]
