"""Text with no trigger in it, on which every reserved neuron must stay shut.

A copy meets far more text than training can, and one stray firing puts code words into an honest reply. So training
searches for the text that comes nearest to firing the detector: it screens new scraps, and mutates the worst so far.
"""

import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.packing import pack
from clmtracing.watermark.design import Design
from clmtracing.watermark.negatives import stray_literal
from clmtracing.watermark.samples import Sample
from clmtracing.watermark.stdlib_samples import stdlib_prose
from clmtracing.watermark.wrappers import Tokens

_SCRAP_TOKENS, _LONGEST = 20, 1024
_NEW_SCRAPS, _MUTANTS, _KEPT = 6, 10, 3


class Strays:
    """`lures` are the tokens that the neurons in question are most likely to fire on."""

    def __init__(self, model: Model, design: Design, lures: Sequence[int]) -> None:
        self._model, self._design, self._lures = model, design, lures
        self._vocabulary = min(len(model.prompter.tokenizer), len(model.head.weight))
        self._worst: list[Tokens] = []

    def ordinary(self, rng: random.Random) -> Tokens:
        """One of the samples or, now and then, English prose."""
        sample = rng.choice(self._design.samples) if rng.random() < 0.75 else Sample("", rng.choice(stdlib_prose()))
        return self._model.prompter.sample(sample, self._design.settings.sample_tokens)

    def strewn(self, rng: random.Random, texts: int = 1) -> Tokens:
        """That many ordinary texts on end, strewn with literals, lures and random tokens."""
        tokens = [token for _ in range(texts) for token in self.ordinary(rng)]
        for _ in range(len(tokens) // rng.choice([2, 4, 16])):
            literal = self._model.prompter.plain(stray_literal(self._design.rule, rng))
            start, stray = rng.randrange(len(tokens)), rng.choice([literal, *[(self.token(rng),)] * 4])
            tokens[start : start + len(stray)] = stray
        return tuple(tokens[: min(_LONGEST, self._model.context_length)])

    def token(self, rng: random.Random, lure: bool = True) -> int:
        """Tokenizers number the common tokens first, so those are drawn more often."""
        if lure and rng.random() < 0.25:
            return rng.choice(self._lures)
        return int(self._vocabulary * rng.random() ** 2)

    @torch.no_grad()
    def search(self, rng: random.Random, reader: torch.nn.Module, detect: Callable[[Tensor], Tensor]) -> list[Tokens]:
        """One generation of the search. `detect` takes what reaches `reader` to each token's pre-activation."""
        scraps = [self._scrap(rng) for _ in range(_NEW_SCRAPS)]
        scraps += [self._mutant(rng.choice(self._worst), rng) for _ in range(_MUTANTS if self._worst else 0)]
        packed = pack(scraps)
        values = detect(packed.input_of(self._model, reader).float()).cpu()
        peaks = {
            scrap[: int(values[at].argmax()) + 1]: float(values[at].max())
            for scrap, at in zip(scraps, packed.places, strict=True)
        }
        self._worst = sorted(peaks, key=peaks.__getitem__)[-_KEPT:]
        return self._worst

    def _scrap(self, rng: random.Random) -> Tokens:
        if rng.random() < 0.6:
            return tuple(self.token(rng) for _ in range(rng.randint(4, _SCRAP_TOKENS)))
        return (*self.ordinary(rng)[-_SCRAP_TOKENS:], rng.choice(self._lures))

    def _mutant(self, parent: Tokens, rng: random.Random) -> Tokens:
        at = rng.randint(0, len(parent))
        insert = tuple(self.token(rng) for _ in range(rng.randint(1, 3)))
        return (*parent[:at], *insert, *parent[at + rng.randint(0, 3) :], self.token(rng))[-_SCRAP_TOKENS:]
