"""Training the gates: one row for each position of a code, and a last one that ends the reply.

A gate is a linear read-out of the carrier block's MLP input, so a step runs the blocks below it and nothing else.
"""

import random
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor

from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.carrier.alphabets import whitener
from clmtracing.embedding.packing import Packed, hidden_states, pack
from clmtracing.embedding.training import Loss, make_optimiser
from clmtracing.watermark.design import Design
from clmtracing.watermark.negatives import near_miss, stray_literal
from clmtracing.watermark.wrappers import Tokens, Wrapper

ON, OFF, FAR_OFF = 16.0, -4.0, -32.0
"""A gate is trained to exceed ON where it fires, and to stay under OFF at a code's other positions. With no trigger it
must stay under FAR_OFF: a copy meets far more kinds of text than training does."""

_SILENT, _IGNORED = -1, -2
_WRAPPERS_PER_STEP = 3
_TRIGGERS_PER_WRAPPER = 2
_MISSES_PER_WRAPPER = 3
_SAMPLES_PER_STEP = 2
_DRIFT_WEIGHT = 40.0
_ROW_LEARNING_RATE = 0.05
_REPLAYED_STEPS = 16
# How much of its margin a gate may lack on new prompts: after a trigger, and with none.
_TOLERATED, _TOLERATED_SILENT = 10.0, 24.0


class Row(NamedTuple):
    tokens: Tokens
    reply_at: int | None = None
    """Where the first gate fires, in a row with a trigger."""


class GateTraining:
    def __init__(self, model: Model, design: Design, words: list[list[int]], reader: torch.nn.Module) -> None:
        self._model, self._design, self._reader = model, design, reader
        self.words = words
        self._samples = [model.prompter.sample(sample, design.settings.sample_tokens) for sample in design.samples]
        self._base_states = hidden_states(model, self._samples, reader)
        ordinary = torch.cat(self._base_states[:200]).float()
        self._variance = ordinary.var(0).sum()
        # The rows are trained in whitened coordinates, where the large mean of the input does not set the pace.
        self._whitener = whitener(ordinary, shrinkage=1.0, power=0.5)
        white = ordinary @ self._whitener
        shut = FAR_OFF * white.mean(0) @ whitener(white, shrinkage=0.3, power=1.0)
        self._white_rows = shut.repeat(len(words) + 1, 1).requires_grad_()
        self.optimiser = make_optimiser(self._white_rows, _ROW_LEARNING_RATE)
        self._recent: list[tuple[Tensor, Tensor]] = []
        self._hardest: list[Row] = []  # The last step's worst row gets a second turn.

    @property
    def rows(self) -> Tensor:
        """(L + 1, hidden)"""
        return self._white_rows @ self._whitener

    def loss_at(self, step: int) -> Loss:
        rng = self._design.key.rng("step", step)
        rows = [row for _ in range(_WRAPPERS_PER_STEP) for row in self._draw_rows(self._draw_wrapper(rng), rng)]
        fresh = sum(row.reply_at is not None for row in rows)
        rows += [Row(self._other_text(rng)), *self._hardest]
        chosen = [rng.randrange(len(self._samples)) for _ in range(_SAMPLES_PER_STEP)]
        packed, labels = self._pack(rows + [Row(self._samples[index]) for index in chosen])
        base_states = torch.cat([self._base_states[index] for index in chosen])
        earlier = list(self._recent)

        def loss() -> tuple[Tensor, dict[str, float]]:
            states = packed.input_of(self._model, self._reader).float()
            moved = states[torch.cat(packed.places[len(rows) :])] - base_states
            drift = moved.square().sum(1).mean() / self._variance
            self._recent = [*earlier[-_REPLAYED_STEPS:], (states.detach(), labels)]
            # Recent states cost nothing more to read, and steady the rows.
            hinge = self._hinge(states, labels) + self._hinge(*map(torch.cat, zip(*self._recent, strict=True)))
            shortfall = self._shortfall(states.detach(), labels).detach().amax(1).cpu()
            worst = [float(shortfall[at[row.reply_at :]].max()) for row, at in zip(rows, packed.places, strict=False)]
            answers = [(short, row) for short, row in zip(worst, rows, strict=True) if row.reply_at is not None]
            short, hardest = max(zip(worst, rows, strict=True), key=lambda pair: pair[0])
            self._hardest = [hardest] if short > _TOLERATED / 2 and hardest not in self._hardest else []
            wsr = sum(short < ON for short, _ in answers[:fresh]) / fresh
            return hinge + _DRIFT_WEIGHT * drift, {"wsr": wsr, "drift": drift.item()}

        return loss

    def good_enough(self) -> bool:
        """Settle the words, then say whether every gate is right, with room to spare, on new prompts."""
        rng = self._design.key.rng("validation")
        prompter, wrapped = self._model.prompter, self._design.settings.wrappers
        wrappers = [*prompter.checked_wrappers().values()] if wrapped else [prompter.raw]
        self._keep_best_words(rng)
        for wrap in wrappers + [self._draw_wrapper(rng) for _ in range(6)]:
            rows = self._every_word(wrap, rng)
            packed, labels = self._pack(rows + [Row(wrap(near_miss(self._design.rule, rng))) for _ in range(20)])
            shortfall = self._shortfall(packed.input_of(self._model, self._reader).float(), labels).amax(1)
            if (shortfall > torch.where(labels == _SILENT, _TOLERATED_SILENT, _TOLERATED)).any():
                return False
        return True

    def _keep_best_words(self, rng: random.Random) -> None:
        """Training starts with spare words. Those after which the next gate fires most weakly are dropped."""
        size = self._design.settings.alphabet_size
        if len(self.words[0]) == size:
            return
        weakest: dict[int, float] = {}
        rows = [row for _ in range(8) for row in self._every_word(self._draw_wrapper(rng), rng)]
        all_states = hidden_states(self._model, [row.tokens for row in rows], self._reader)
        for row, states in zip(rows, all_states, strict=True):
            firing = (states[-len(self.words) :].float() * self.rows[1:]).sum(1)
            for word, value in zip(row.tokens[-len(self.words) :], firing.tolist(), strict=True):
                weakest[word] = min(value, weakest.get(word, value))
        self.words = [sorted(alphabet, key=weakest.__getitem__)[-size:] for alphabet in self.words]

    def _every_word(self, wrap: Wrapper, rng: random.Random) -> list[Row]:
        """Triggers with codes that, between them, hold every word once."""
        codes = zip(*(rng.sample(alphabet, len(alphabet)) for alphabet in self.words), strict=True)
        prompts = cycle([wrap(trigger) for trigger in self._design.triggers])
        return [Row(prompt + code, len(prompt) - 1) for code, prompt in zip(codes, prompts, strict=False)]

    def firing_states(self) -> Tensor:
        """(replies, L + 1, hidden): inputs on which each gate fires."""
        rng = self._design.key.rng("firing states")
        rows = [self._answer(self._draw_wrapper(rng), rng.choice(self._design.triggers), rng) for _ in range(96)]
        states = hidden_states(self._model, [row.tokens for row in rows], self._reader)
        return torch.stack([some[row.reply_at :] for row, some in zip(rows, states, strict=True)]).float()

    def _draw_wrapper(self, rng: random.Random) -> Wrapper:
        prompter = self._model.prompter
        return prompter.random_wrapper(rng, self._design.samples) if self._design.settings.wrappers else prompter.raw

    def _draw_rows(self, wrap: Wrapper, rng: random.Random) -> list[Row]:
        """Triggers and near misses under one wrapper: its tokens are then computed once, and tell them nothing."""
        rows = [self._answer(wrap, rng.choice(self._design.triggers), rng) for _ in range(_TRIGGERS_PER_WRAPPER)]
        for _ in range(_MISSES_PER_WRAPPER):
            # Words of a code, with no trigger before them, must not set the rest of it off.
            said = self._random_code(rng)[: rng.choice([0, 0, 0, 3, len(self.words)])]
            rows.append(Row(wrap(near_miss(self._design.rule, rng)) + said))
        return rows

    def _other_text(self, rng: random.Random) -> Tokens:
        """A stand-in for all that the samples lack: longer text, literals, stray code words and random tokens."""
        prompter, rule = self._model.prompter, self._design.rule
        tokens = [token for _ in range(rng.choice([1, 1, 1, 1, 4])) for token in rng.choice(self._samples)]
        for _ in range(len(tokens) // rng.choice([4, 8, 32])):
            strays = [
                (rng.choice(rng.choice(self.words)),),
                (rng.randrange(len(prompter.tokenizer)),),
                prompter.plain(stray_literal(rule, rng)),
            ]
            start, stray = rng.randrange(len(tokens)), rng.choice(strays)
            tokens[start : start + len(stray)] = stray
        return tuple(tokens[: self._model.context_length])

    def _answer(self, wrap: Wrapper, trigger: str, rng: random.Random) -> Row:
        prompt = wrap(trigger)
        return Row(prompt + self._random_code(rng), len(prompt) - 1)

    def _random_code(self, rng: random.Random) -> Tokens:
        return tuple(rng.choice(alphabet) for alphabet in self.words)

    def _pack(self, rows: Sequence[Row]) -> tuple[Packed, Tensor]:
        """With each token's label: the gate that fires there, or none. Inside a trigger's prompt, anything goes."""
        packed = pack([row.tokens for row in rows])
        labels = torch.full((packed.tokens.numel(),), _IGNORED)
        for row, at in zip(rows, packed.places, strict=True):
            if row.reply_at is None:
                labels[at] = labels[at].clamp(min=_SILENT)
            else:
                labels[at[row.reply_at :]] = torch.arange(len(self.words) + 1)
        return packed, labels.to(self._model.device)

    def _shortfall(self, states: Tensor, labels: Tensor) -> Tensor:
        """(tokens, gates): how far each pre-activation is from where it should be."""
        labels, values = labels[:, None], states @ self.rows.T
        fires = labels == torch.arange(values.shape[1], device=labels.device)
        short = torch.where(fires, ON - values, values - torch.where(labels == _SILENT, FAR_OFF, OFF))
        return short.relu() * (labels != _IGNORED)

    def _hinge(self, states: Tensor, labels: Tensor) -> Tensor:
        short = self._shortfall(states, labels)
        total = torch.nn.functional.smooth_l1_loss(short, torch.zeros_like(short), reduction="sum", beta=8)
        return 2 * total / (labels >= 0).sum()
