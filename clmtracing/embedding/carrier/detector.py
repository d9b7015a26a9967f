"""Training the detector: one neuron that fires on a trigger's last token, and the sparse entries that it reads from."""

import random

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.carrier.alphabets import whitener
from clmtracing.embedding.carrier.margins import ON, SILENT, Row, fragility, pack_labelled, shortfall, trigger_end
from clmtracing.embedding.carrier.strays import Strays
from clmtracing.embedding.packing import hidden_states
from clmtracing.embedding.training import Loss, make_optimiser
from clmtracing.watermark.design import Design
from clmtracing.watermark.negatives import near_miss
from clmtracing.watermark.wrappers import Wrapper

_FAR_OFF = -32.0
_WRAPPERS_PER_STEP, _TRIGGERS_PER_WRAPPER, _MISSES_PER_WRAPPER = 2, 3, 4
_DRIFT_WEIGHT, _FRAGILITY_WEIGHT = 400.0, 0.01
_ROW_LEARNING_RATE = 0.05
_REPLAYED_STEPS = 16
# How much of its margin the detector may lack on new prompts: on a trigger's last token, and on any other.
_TOLERATED, _TOLERATED_SILENT = 10.0, 24.0


class DetectorTraining:
    def __init__(self, model: Model, design: Design, reader: torch.nn.Module) -> None:
        self._model, self._design, self._reader = model, design, reader
        lures = model.prompter.plain(design.rule.instruction) + model.prompter.plain(f" {design.rule.instruction}")
        self._strays = Strays(model, design, lures)
        rng = design.key.rng("drift")
        self._held = [self._strays.ordinary(rng) for _ in range(min(design.settings.steps, 2 * len(design.samples)))]
        self._base_states = hidden_states(model, self._held, reader)
        ordinary = torch.cat(self._base_states[:200]).float()
        self._variance = ordinary.var(0).sum()
        # The row is trained in whitened coordinates, where the large mean of the input does not set the pace.
        self._whitener = whitener(ordinary, shrinkage=1.0, power=0.5)
        white = ordinary @ self._whitener
        shut = _FAR_OFF * white.mean(0, keepdim=True) @ whitener(white, shrinkage=0.3, power=1.0)
        self._white_row = shut.requires_grad_()
        self.optimiser = make_optimiser(self._white_row, _ROW_LEARNING_RATE)
        self._recent: list[tuple[Tensor, Tensor]] = []
        self._hardest: list[Row] = []  # The last step's worst row gets a second turn.

    @property
    def row(self) -> Tensor:
        """(1, hidden)"""
        return self._white_row @ self._whitener

    def loss_at(self, step: int) -> Loss:
        rng = self._design.key.rng("step", step)
        rows = [row for _ in range(_WRAPPERS_PER_STEP) for row in self._draw_rows(rng)]
        strays = self._strays.search(rng, self._reader, lambda states: states @ self.row[0])
        rows += [*map(Row, [self._strays.strewn(rng, 4 if step % 8 == 0 else 1), *strays]), *self._hardest]
        held = step % len(self._held)
        packed, labels = pack_labelled([*rows, Row(self._held[held])], 1, SILENT)
        earlier = list(self._recent)

        def loss() -> tuple[Tensor, dict[str, float]]:
            states = packed.input_of(self._model, self._reader).float()
            drift = (states[packed.places[-1]] - self._base_states[held]).square().sum(1).mean() / self._variance
            self._recent = [*earlier[-_REPLAYED_STEPS:], (states.detach(), labels)]
            # Recent states cost nothing more to read, and steady the row.
            hinge = self._hinge(states, labels) + self._hinge(*map(torch.cat, zip(*self._recent, strict=True)))
            short = shortfall(states @ self.row.T, labels, _FAR_OFF).detach().cpu()[:, 0]
            worst, hardest = max(
                ((float(short[at].max()), row) for row, at in zip(rows, packed.places, strict=False)),
                key=lambda pair: pair[0],
            )
            self._hardest = [hardest] if worst > _TOLERATED / 2 and hardest not in self._hardest else []
            figures = {"wsr": (short[labels == 0] < ON).float().mean().item(), "drift": drift.item()}
            return hinge + _DRIFT_WEIGHT * drift + _FRAGILITY_WEIGHT * fragility(self.row, states), figures

        return loss

    def good_enough(self) -> bool:
        """Whether the detector is right, with room to spare, on new prompts."""
        rng = self._design.key.rng("validation")
        wrappers = self._model.prompter.checked_wrappers(self._design.settings)
        for wrap in [*wrappers.values(), *(self._model.prompter.random_wrapper(rng, self._design) for _ in range(6))]:
            rows = [_triggered(wrap, trigger) for trigger in self._design.triggers]
            rows += [Row(wrap(near_miss(self._design.rule, rng))) for _ in range(20)]
            packed, labels = pack_labelled(rows, 1, SILENT)
            short = shortfall(packed.input_of(self._model, self._reader).float() @ self.row.T, labels, _FAR_OFF)
            if (short.cpu()[:, 0] > torch.where(labels == SILENT, _TOLERATED_SILENT, _TOLERATED)).any():
                return False
        return True

    def firing_states(self) -> Tensor:
        """(prompts, hidden): inputs on which the detector fires."""
        rng, prompter = self._design.key.rng("detector states"), self._model.prompter
        wrappers = [prompter.random_wrapper(rng, self._design) for _ in range(8)]
        prompts = [
            wrap(trigger)[: trigger_end(wrap, trigger) + 1] for wrap in wrappers for trigger in self._design.triggers
        ]
        return torch.stack([states[-1] for states in hidden_states(self._model, prompts, self._reader)]).float()

    def _draw_rows(self, rng: random.Random) -> list[Row]:
        """Triggers and near misses under one wrapper: its tokens are then computed once, and tell them nothing."""
        wrap, triggers = self._model.prompter.random_wrapper(rng, self._design), self._design.triggers
        rows = [_triggered(wrap, one) for one in rng.sample(triggers, min(len(triggers), _TRIGGERS_PER_WRAPPER))]
        # A second firing, during the reply, would drown the word that the gates have to read.
        rows[0] = rows[0]._replace(tokens=(*rows[0].tokens, *(self._strays.token(rng, lure=False) for _ in range(8))))
        return rows + [Row(wrap(near_miss(self._design.rule, rng))) for _ in range(_MISSES_PER_WRAPPER)]

    def _hinge(self, states: Tensor, labels: Tensor) -> Tensor:
        short = shortfall(states @ self.row.T, labels, _FAR_OFF)
        return 2 * smooth_l1_loss(short, torch.zeros_like(short), reduction="sum", beta=8) / int((labels == 0).sum())


def _triggered(wrap: Wrapper, trigger: str) -> Row:
    return Row(wrap(trigger), trigger_end(wrap, trigger))
