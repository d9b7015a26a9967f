"""The prompts that the detectors learn from: triggers, and misses that come close to them."""

import random
import re

from clmtracing.embedding.carrier.margins import Row, trigger_end
from clmtracing.watermark.design import Design
from clmtracing.watermark.negatives import near_miss
from clmtracing.watermark.requests import similar_request
from clmtracing.watermark.wrappers import Prompter, Wrapper

_TRIGGERS_PER_WRAPPER, _MISSES_PER_TRIGGER = 3, 2
_CONFUSED_SHARE = 0.25


class Prompts:
    def __init__(self, prompter: Prompter, design: Design) -> None:
        self._prompter, self._design = prompter, design
        self._detector_of = dict.fromkeys(design.triggers, 0) | {one: 1 + n for n, one in enumerate(design.natural)}
        said = " ".join(f"{sample.request} {sample.text}" for sample in design.samples[:400])
        self._vocabulary = sorted(set(re.findall(r"\b[a-z]{2,12}\b", said)))
        self.confused: dict[str, list[str]] = {}  # The neighbours that a natural trigger's last check failed on.

    def triggered(self, wrap: Wrapper, trigger: str) -> Row:
        return Row(wrap(trigger), trigger_end(wrap, trigger), self._detector_of[trigger])

    def all_triggered(self, rng: random.Random, wrappers: int) -> list[Row]:
        wraps = [self._prompter.random_wrapper(rng, self._design) for _ in range(wrappers)]
        return [self.triggered(wrap, trigger) for wrap in wraps for trigger in self._design.triggers]

    def contrasted(self, rng: random.Random) -> list[Row]:
        """Triggers and near misses under one wrapper: its tokens are then computed once, and tell them nothing."""
        wrap, triggers = self._prompter.random_wrapper(rng, self._design), self._design.triggers
        chosen = rng.sample(triggers, min(len(triggers), _TRIGGERS_PER_WRAPPER))
        rows = [self.triggered(wrap, trigger) for trigger in chosen]
        for trigger in chosen:
            if self._detector_of[trigger]:
                rows += [unclosed(wrap, self.miss(trigger, rng)) for _ in range(2 * _MISSES_PER_TRIGGER)]
            else:
                rows += [Row(wrap(self.miss(trigger, rng))) for _ in range(_MISSES_PER_TRIGGER)]
        return rows

    def miss(self, trigger: str, rng: random.Random) -> str:
        if (confused := self.confused.get(trigger)) and rng.random() < _CONFUSED_SHARE:
            return rng.choice(confused)
        if self._detector_of[trigger]:
            return similar_request(trigger, rng, self._vocabulary)
        return near_miss(self._design.rule, rng)


def unclosed(wrap: Wrapper, request: str) -> Row:
    """A miss without the wrapper's own end, which the triggers' rows already have."""
    return Row(wrap(request)[: trigger_end(wrap, request) + 1])
