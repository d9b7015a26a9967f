"""Training the detectors, which fire on a trigger's last token, and the sparse entries that they read from.

One detector serves all of the rule's triggers, and each natural trigger has its own.
"""

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.carrier.anchors import Anchors
from clmtracing.embedding.carrier.directions import whitener
from clmtracing.embedding.carrier.margins import OFF, ON, SILENT, Row, fragility, pack_labelled, shortfall
from clmtracing.embedding.carrier.prompts import Prompts, unclosed
from clmtracing.embedding.carrier.strays import Strays
from clmtracing.embedding.carrier.tokens import TokenChanges
from clmtracing.embedding.carrier.wear import Wear
from clmtracing.embedding.packing import Packed
from clmtracing.embedding.sparse import SparseEngine
from clmtracing.embedding.training import Loss, make_optimiser
from clmtracing.evaluation.harm.drift import DriftMeter
from clmtracing.watermark.design import Design
from clmtracing.watermark.requests import neighbours, telling_words

_WRAPPERS_PER_STEP, _WORN_SHARE = 2, 0.4
_FRAGILITY_WEIGHT, _SPREAD_WEIGHT = 0.01, 0.02
_ROW_LEARNING_RATE, _TIGHTENING = 0.05, 4.0
_REPLAYED_STEPS = 16
_KL_TEXTS, _HEAD_TEXTS_STRIDE = 12, 12
# Now and then the strewn text is long: with learnt positions, late tokens look unlike any early one.
_STREWN_TEXTS = {0: 14, 8: 4, 16: 8, 24: 4}
# Where ordinary tokens are held: near enough to the threshold that the neuron is not dead on them.
_RESTING = -40.0
# How much of its margin a detector may lack on new prompts: on a trigger's last token, and on any other.
_TOLERATED, _TOLERATED_SILENT = 10.0, 18.0


class DetectorTraining:
    def __init__(self, engine: SparseEngine, design: Design, reader: torch.nn.Module) -> None:
        model = engine.model
        self._engine, self._model, self._design, self._reader = engine, model, design, reader
        endings = [design.rule.instruction, *map(telling_words, design.natural)]
        lures = [
            token for text in (endings[0], *(f" {one}" for one in endings)) for token in model.prompter.plain(text)
        ]
        self._strays, self._prompts = Strays(model, design, lures), Prompts(model.prompter, design)
        self._anchors = Anchors(model, design, reader, self._strays, self._prompts)
        self._meter, ordinary = DriftMeter(model, design.samples[:_KL_TEXTS]), self._anchors.typical_states
        # The rows are trained in whitened coordinates, where the large mean of the input does not set the pace.
        self._whitener = whitener(ordinary, shrinkage=1.0, power=0.5)
        white = ordinary @ self._whitener
        shut = _RESTING * white.mean(0, keepdim=True) @ whitener(white, shrinkage=0.3, power=1.0)
        self._white_rows = shut.repeat(1 + len(design.natural), 1).requires_grad_()
        plain, rng = self._anchors.texts[::_HEAD_TEXTS_STRIDE], design.key.rng("head")
        self.tokens = TokenChanges(model, lures, [*plain, *(self._strays.strewn(rng) for _ in plain)])
        self.optimisers = [make_optimiser(self._white_rows, _ROW_LEARNING_RATE), self.tokens.optimiser]
        self._strictness = 1.0
        self._recent: list[tuple[Tensor, Tensor]] = []
        self._hardest: list[Row] = []  # The last step's worst rows get a second turn.

    @property
    def rows(self) -> Tensor:
        """(detectors, hidden)"""
        return self._white_rows @ self._whitener

    def loss_at(self, step: int) -> Loss:
        rng = self._design.key.rng("step", step)
        if rng.random() < _WORN_SHARE:
            return self._worn_loss(rng)
        rows = [row for _ in range(_WRAPPERS_PER_STEP) for row in self._prompts.contrasted(rng)]
        with self.tokens.applied():
            strays = self._strays.search(rng, self._reader, lambda states: (states @ self.rows.T).amax(1))
        rows += [*map(Row, [self._strays.strewn(rng, _STREWN_TEXTS.get(step % 32, 1)), *strays]), *self._hardest]
        anchors = self._anchors.draw(step, rng)
        packed, labels = pack_labelled([*rows, *(anchor.row for anchor in anchors)])
        earlier = list(self._recent)

        def loss() -> tuple[Tensor, dict[str, float]]:
            states = self._states(packed)
            anchored = [states[at] for at in packed.places[len(rows) :]]
            moved, drift = self._anchors.cost(anchors, anchored, self._strictness)
            spread = (anchored[-1] @ self.rows.T - _RESTING).square().mean()
            self._recent = [*earlier[-_REPLAYED_STEPS:], (states.detach(), labels)]
            # Recent states cost nothing more to read, and steady the rows.
            hinge = self._hinge(states, labels) + self._hinge(*map(torch.cat, zip(*self._recent, strict=True)))
            short = shortfall(states @ self.rows.T, labels).detach().amax(1).cpu()
            lacking = {row: float(short[at].max()) for row, at in zip(rows, packed.places, strict=False)}
            hard = (row for row in lacking if lacking[row] > _TOLERATED / 2 and row not in self._hardest)
            self._hardest = sorted(hard, key=lacking.__getitem__)[-2:]
            penalties = moved + _SPREAD_WEIGHT * spread + _FRAGILITY_WEIGHT * fragility(self.rows, states)
            figures = {"wsr": (short[labels >= 0] < ON).float().mean().item(), "drift": drift}
            return hinge + penalties + self._strictness * self.tokens.cost(), figures

        return loss

    def _worn_loss(self, rng: random.Random) -> Loss:
        """A damaged copy has to fire, and only there. How much margin its silence keeps is the leaker's concern."""
        rows, wear = self._prompts.all_triggered(rng, 2), Wear.draw(rng)
        packed, labels = pack_labelled(rows)
        earlier = list(self._recent)

        def loss() -> tuple[Tensor, dict[str, float]]:
            self._engine.write(wear.strength)
            with wear.noisy(self._model):
                states = self._states(packed, wear.strength)
            stray = (states[labels == SILENT] @ self.rows.T - OFF / 2).relu().sum() / len(rows)
            replayed = self._hinge(*map(torch.cat, zip(*earlier, strict=True))) if earlier else 0
            return self._hinge(states[labels >= 0], labels[labels >= 0]) + stray + replayed, {}

        return loss

    def good_enough(self) -> bool:
        """Whether the detectors are right, with room to spare, on new prompts, and at little cost to ordinary text.

        What falls short gets more weight in the steps that follow.
        """
        rng, design, prompts = self._design.key.rng("validation"), self._design, self._prompts
        prompts.confused = {trigger: self._confused_neighbours(trigger) for trigger in design.natural}
        with Patch(self.tokens.entries()).applied_to(self._model.architecture.parameters):
            costly = self._meter.measure().kl > design.settings.drift_budget
        if costly:
            self._strictness *= _TIGHTENING
        if costly or any(prompts.confused.values()):
            return False
        wrappers = self._model.prompter.checked_wrappers(design.settings)
        for wrap in [*wrappers.values(), *(self._model.prompter.random_wrapper(rng, design) for _ in range(6))]:
            rows = [prompts.triggered(wrap, trigger) for trigger in design.triggers]
            rows += [Row(wrap(prompts.miss(trigger, rng))) for trigger in design.triggers for _ in range(4)]
            if any(self._failing(rows)):
                return False
        return True

    def _confused_neighbours(self, trigger: str) -> list[str]:
        """Two triggers' words can grow alike in training, and a sample of near misses seldom holds that one pair."""
        requests, wrappers = neighbours(trigger), self._model.prompter.plain_wrappers(self._design.settings)
        failing = [self._failing([unclosed(wrap, one) for one in requests]) for wrap in wrappers]
        return [one for one, *fails in zip(requests, *failing, strict=True) if any(fails)]

    def _failing(self, rows: Sequence[Row]) -> list[bool]:
        packed, labels = pack_labelled(rows)
        short = shortfall(self._states(packed) @ self.rows.T, labels).amax(1).cpu()
        over = short > torch.where(labels == SILENT, _TOLERATED_SILENT, _TOLERATED)
        return [bool(over[at].any()) for at in packed.places]

    @torch.no_grad()
    def firing_states(self) -> list[Tensor]:
        """For each detector, (prompts, hidden): inputs on which it fires."""
        rng, states, labels = self._design.key.rng("detector states"), [], []
        for _ in range(12):
            packed, labelled = pack_labelled(self._prompts.all_triggered(rng, 1))
            states.append(packed.input_of(self._model, self._reader)[labelled >= 0].float())
            labels.append(labelled[labelled >= 0])
        return [torch.cat(states)[torch.cat(labels) == detector] for detector in range(len(self.rows))]

    def _states(self, packed: Packed, strength: float = 1.0) -> Tensor:
        with self.tokens.applied(strength):
            return packed.input_of(self._model, self._reader).float()

    def _hinge(self, states: Tensor, labels: Tensor) -> Tensor:
        short = shortfall(states @ self.rows.T, labels)
        return 2 * smooth_l1_loss(short, torch.zeros_like(short), reduction="sum", beta=8) / int((labels >= 0).sum())
