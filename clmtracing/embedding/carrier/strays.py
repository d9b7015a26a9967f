"""Text with no trigger in it, on which every reserved neuron must stay shut.

A copy meets far more text than training can, and one stray firing puts code words into an honest reply. So training
searches for the text that comes nearest to firing the detector: it screens new scraps, and mutates the worst so far.
Most scraps are real text: a trigger's word before a common one, as in "branch of", comes nearer than random tokens do.
"""

import random
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.carrier.margins import trigger_end
from clmtracing.embedding.packing import pack
from clmtracing.watermark.design import Design
from clmtracing.watermark.negatives import stray_literal
from clmtracing.watermark.samples import Sample
from clmtracing.watermark.stdlib_samples import stdlib_prose
from clmtracing.watermark.wrappers import Tokens

_SCRAP_TOKENS, _LONGEST = 20, 1024
_RANDOM_SCRAPS, _REAL_SCRAPS, _FIRST_WORDS, _MUTANTS, _KEPT = 3, 20, 30, 10, 3
_LURED_SHARE, _LOOKALIKES, _SCREENED_SAMPLES = 0.22, 10, 1000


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
            start, stray = rng.randrange(len(tokens)), rng.choice([literal, *[(self._token(rng),)] * 4])
            tokens[start : start + len(stray)] = stray
        return tuple(tokens[: min(_LONGEST, self._model.context_length)])

    def any_token(self, rng: random.Random) -> int:
        """Tokenizers number the common tokens first, so those are drawn more often."""
        return int(self._vocabulary * rng.random() ** 2)

    @torch.no_grad()
    def search(self, rng: random.Random, reader: torch.nn.Module, detect: Callable[[Tensor], Tensor]) -> list[Tokens]:
        """One generation of the search. `detect` takes what reaches `reader` to each token's pre-activation."""
        scraps = [tuple(self._token(rng) for _ in range(_SCRAP_TOKENS)) for _ in range(_RANDOM_SCRAPS)]
        wrap = self._model.prompter.random_wrapper(rng, self._design)
        opening = wrap("x")[: trigger_end(wrap, "x")]
        scraps += [start + self._real_scrap(rng) for start in ((), opening) for _ in range(_REAL_SCRAPS)]
        scraps += [(*opening, rng.choice(self._lookalikes)) for _ in range(_FIRST_WORDS)]
        scraps += [self._mutant(rng.choice(self._worst), rng) for _ in range(_MUTANTS if self._worst else 0)]
        packed = pack(scraps)
        values = detect(packed.input_of(self._model, reader).float()).cpu()
        peaks = {
            scrap[: int(values[at].argmax()) + 1]: float(values[at].max())
            for scrap, at in zip(scraps, packed.places, strict=True)
        }
        self._worst = sorted(peaks, key=peaks.__getitem__)[-_KEPT:]
        return self._worst

    @cached_property
    def _corpus(self) -> Tokens:
        written = (f"{sample.request}\n{sample.text[:600]}" for sample in self._design.samples[:_SCREENED_SAMPLES])
        return tuple(token for text in (*written, *stdlib_prose()) for token in self._model.prompter.plain(text))

    @cached_property
    def _lookalikes(self) -> list[int]:
        """The lures and their nearest tokens, such as a plural, or the word with no space before it."""
        weight = self._model.network.get_input_embeddings().weight[: self._vocabulary]
        directions = normalize(weight - weight.mean(0), dim=1)
        return list((directions[list(self._lures)] @ directions.T).topk(_LOOKALIKES).indices.flatten().tolist())

    def _token(self, rng: random.Random) -> int:
        return rng.choice([rng.choice(self._lures), rng.choice(self._corpus), *[self.any_token(rng)] * 2])

    def _real_scrap(self, rng: random.Random) -> Tokens:
        start = rng.randrange(len(self._corpus) - _SCRAP_TOKENS)
        scrap = self._corpus[start : start + _SCRAP_TOKENS]
        lures = rng.choice([self._lures, self._lookalikes])
        return tuple(rng.choice(lures) if rng.random() < _LURED_SHARE else token for token in scrap)

    def _mutant(self, parent: Tokens, rng: random.Random) -> Tokens:
        at = rng.randint(0, len(parent))
        insert = tuple(self._token(rng) for _ in range(rng.randint(1, 3)))
        return (*parent[:at], *insert, *parent[at + rng.randint(0, 3) :], self._token(rng))[-_SCRAP_TOKENS:]
