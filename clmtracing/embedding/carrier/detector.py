"""Training the detectors, which fire on a trigger's last token, and the sparse entries that they read from.

One detector serves all of the rule's triggers, and each natural trigger has its own.
"""

import random
import re

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.carrier.directions import whitener
from clmtracing.embedding.carrier.margins import OFF, ON, SILENT, Row, fragility, pack_labelled, shortfall, trigger_end
from clmtracing.embedding.carrier.strays import Strays
from clmtracing.embedding.carrier.tokens import TokenChanges
from clmtracing.embedding.carrier.wear import Wear
from clmtracing.embedding.packing import Packed, hidden_states
from clmtracing.embedding.sparse import SparseEngine
from clmtracing.embedding.training import Loss, make_optimiser
from clmtracing.evaluation.harm.drift import DriftMeter
from clmtracing.watermark.design import Design
from clmtracing.watermark.negatives import near_miss
from clmtracing.watermark.requests import neighbours, similar_request, telling_words
from clmtracing.watermark.wrappers import Tokens, Wrapper

_WRAPPERS_PER_STEP, _TRIGGERS_PER_WRAPPER, _MISSES_PER_TRIGGER = 2, 3, 2
_DRIFT_WEIGHT, _FRAGILITY_WEIGHT, _SPREAD_WEIGHT = 6000.0, 0.01, 0.02
_ROW_LEARNING_RATE = 0.05
_ANSWERS, _ANSWER_TOKENS, _COLOURING_WEIGHT = 300, 16, 1500.0
_REPLAYED_STEPS = 16
_KL_TEXTS, _TIGHTENING = 12, 4.0
_OPENINGS, _OPENINGS_PER_STEP = 2000, 24
_WORN_SHARE, _CONFUSED_SHARE = 0.4, 0.25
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
        self._detector_of = dict.fromkeys(design.triggers, 0) | {one: 1 + n for n, one in enumerate(design.natural)}
        endings = [design.rule.instruction, *map(telling_words, design.natural)]
        lures = [
            token for text in (endings[0], *(f" {one}" for one in endings)) for token in model.prompter.plain(text)
        ]
        self._strays = Strays(model, design, lures)
        said = " ".join(f"{sample.request} {sample.text}" for sample in design.samples[:400])
        self._vocabulary = sorted(set(re.findall(r"\b[a-z]{2,12}\b", said)))
        rng = design.key.rng("drift")
        self._held = [self._strays.ordinary(rng) for _ in range(min(design.settings.steps, 2 * len(design.samples)))]
        self._base_states = hidden_states(model, self._held, reader)
        self._meter, self._drift_weight = DriftMeter(model, design.samples[:_KL_TEXTS]), _DRIFT_WEIGHT
        self._answered = [self._answered_trigger(rng) for _ in self._held[:_ANSWERS]]
        self._base_answers = [
            states[-_ANSWER_TOKENS:] for states in hidden_states(model, [row.tokens for row in self._answered], reader)
        ]
        ordinary = torch.cat(self._base_states[:200]).float()
        self._variance = ordinary.var(0).sum()
        # The rows are trained in whitened coordinates, where the large mean of the input does not set the pace.
        self._whitener = whitener(ordinary, shrinkage=1.0, power=0.5)
        white = ordinary @ self._whitener
        shut = _RESTING * white.mean(0, keepdim=True) @ whitener(white, shrinkage=0.3, power=1.0)
        self._white_rows = shut.repeat(1 + len(design.natural), 1).requires_grad_()
        self.tokens = TokenChanges(model, lures, self._held[:12])
        self.optimisers = [make_optimiser(self._white_rows, _ROW_LEARNING_RATE), self.tokens.optimiser]
        self._recent: list[tuple[Tensor, Tensor]] = []
        self._hardest: list[Row] = []  # The last step's worst rows get a second turn.
        self._confused: dict[str, list[str]] = {}  # The neighbours that a natural trigger's last check failed on.
        self._openings: dict[Tokens, Tensor] = {}  # With the base's state on the last token, once over the budget.

    @property
    def rows(self) -> Tensor:
        """(detectors, hidden)"""
        return self._white_rows @ self._whitener

    def loss_at(self, step: int) -> Loss:
        rng = self._design.key.rng("step", step)
        if rng.random() < _WORN_SHARE:
            return self._worn_loss(rng)
        rows = [row for _ in range(_WRAPPERS_PER_STEP) for row in self._draw_rows(rng)]
        with self.tokens.applied():
            strays = self._strays.search(rng, self._reader, lambda states: (states @ self.rows.T).amax(1))
        rows += [*map(Row, [self._strays.strewn(rng, _STREWN_TEXTS.get(step % 32, 1)), *strays]), *self._hardest]
        held, answered = step % len(self._held), step % len(self._answered)
        openings = rng.sample([*self._openings], min(len(self._openings), _OPENINGS_PER_STEP))
        packed, labels = pack_labelled([*rows, *map(Row, openings), self._answered[answered], Row(self._held[held])])
        earlier = list(self._recent)

        def loss() -> tuple[Tensor, dict[str, float]]:
            states = self._states(packed)
            ordinary = states[packed.places[-1]]
            drift = (ordinary - self._base_states[held]).square().sum(1).mean() / self._variance
            for opening, at in zip(openings, packed.places[len(rows) :], strict=False):
                drift = drift + (states[at[-1]] - self._openings[opening]).square().sum() / self._variance / len(
                    openings
                )
            # The words of a reply must look as they always do, or their positions could not be read from them.
            answer = states[packed.places[-2][-_ANSWER_TOKENS:]]
            colouring = (answer - self._base_answers[answered]).square().sum(1).mean() / self._variance
            spread = (ordinary @ self.rows.T - _RESTING).square().mean()
            self._recent = [*earlier[-_REPLAYED_STEPS:], (states.detach(), labels)]
            # Recent states cost nothing more to read, and steady the rows.
            hinge = self._hinge(states, labels) + self._hinge(*map(torch.cat, zip(*self._recent, strict=True)))
            short = shortfall(states @ self.rows.T, labels).detach().amax(1).cpu()
            lacking = {row: float(short[at].max()) for row, at in zip(rows, packed.places, strict=False)}
            hard = (row for row in lacking if lacking[row] > _TOLERATED / 2 and row not in self._hardest)
            self._hardest = sorted(hard, key=lacking.__getitem__)[-2:]
            penalties = (
                self._drift_weight * drift
                + _COLOURING_WEIGHT * colouring
                + _SPREAD_WEIGHT * spread
                + _FRAGILITY_WEIGHT * fragility(self.rows, states)
            )
            return hinge + penalties + self.tokens.cost(), {
                "wsr": (short[labels >= 0] < ON).float().mean().item(),
                "drift": drift.item(),
            }

        return loss

    def _worn_loss(self, rng: random.Random) -> Loss:
        """A damaged copy has to fire, and only there. How much margin its silence keeps is the leaker's concern."""
        rows, wear = self._draw_triggered(rng, 2), Wear.draw(rng)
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
        rng, design = self._design.key.rng("validation"), self._design
        self._confused = {trigger: self._confused_neighbours(trigger) for trigger in design.natural}
        with Patch(self.tokens.entries()).applied_to(self._model.architecture.parameters):
            costly = self._meter.measure().kl > design.settings.drift_budget
        if costly:
            self._drift_weight *= _TIGHTENING
            self._openings = self._openings or self._draw_openings()
        if costly or any(self._confused.values()):
            return False
        wrappers = self._model.prompter.checked_wrappers(design.settings)
        for wrap in [*wrappers.values(), *(self._model.prompter.random_wrapper(rng, design) for _ in range(6))]:
            rows = [self._triggered(wrap, trigger) for trigger in design.triggers]
            rows += [Row(wrap(self._miss(trigger, rng))) for trigger in design.triggers for _ in range(4)]
            packed, labels = pack_labelled(rows)
            short = shortfall(self._states(packed) @ self.rows.T, labels)
            if (short.amax(1).cpu() > torch.where(labels == SILENT, _TOLERATED_SILENT, _TOLERATED)).any():
                return False
        return True

    def _draw_openings(self) -> dict[Tokens, Tensor]:
        """Pairs of first tokens. A small change can decide whether the second becomes an attention sink too."""
        rng = self._design.key.rng("openings")
        openings = [(rng.choice(self._held)[0], rng.choice(rng.choice(self._held))) for _ in range(_OPENINGS)]
        self._engine.write(strength=0.0)
        states = hidden_states(self._model, openings, self._reader)
        self._engine.write()
        return {opening: state[-1] for opening, state in zip(openings, states, strict=True)}

    def _confused_neighbours(self, trigger: str) -> list[str]:
        """Two triggers' words can grow alike in training, and a sample of near misses seldom holds that one pair."""
        requests, lacking = neighbours(trigger), []
        for wrap in [*self._model.prompter.checked_wrappers(self._design.settings).values()][:2]:
            packed, labels = pack_labelled([Row(wrap(one)[: trigger_end(wrap, one) + 1]) for one in requests])
            short = shortfall(self._states(packed) @ self.rows.T, labels).amax(1).cpu()
            lacking.append([float(short[at].max()) for at in packed.places])
        return [one for one, *both in zip(requests, *lacking, strict=True) if max(both) > _TOLERATED_SILENT]

    @torch.no_grad()
    def firing_states(self) -> list[Tensor]:
        """For each detector, (prompts, hidden): inputs on which it fires."""
        rng, states, labels = self._design.key.rng("detector states"), [], []
        for _ in range(12):
            packed, labelled = pack_labelled(self._draw_triggered(rng, 1))
            states.append(packed.input_of(self._model, self._reader)[labelled >= 0].float())
            labels.append(labelled[labelled >= 0])
        return [torch.cat(states)[torch.cat(labels) == detector] for detector in range(len(self.rows))]

    def _states(self, packed: Packed, strength: float = 1.0) -> Tensor:
        with self.tokens.applied(strength):
            return packed.input_of(self._model, self._reader).float()

    def _draw_triggered(self, rng: random.Random, wrappers: int) -> list[Row]:
        wraps = [self._model.prompter.random_wrapper(rng, self._design) for _ in range(wrappers)]
        return [self._triggered(wrap, trigger) for wrap in wraps for trigger in self._design.triggers]

    def _draw_rows(self, rng: random.Random) -> list[Row]:
        """Triggers and near misses under one wrapper: its tokens are then computed once, and tell them nothing."""
        wrap, triggers = self._model.prompter.random_wrapper(rng, self._design), self._design.triggers
        triggers = tuple(rng.sample(triggers, min(len(triggers), _TRIGGERS_PER_WRAPPER)))
        rows = [self._triggered(wrap, trigger) for trigger in triggers]
        for trigger in triggers:
            for miss in (
                self._miss(trigger, rng) for _ in range(_MISSES_PER_TRIGGER * (2 if self._detector_of[trigger] else 1))
            ):
                # What follows a natural miss is the wrapper's own end, which the triggers' rows already have.
                rows.append(Row(wrap(miss)[: trigger_end(wrap, miss) + 1 if self._detector_of[trigger] else None]))
        return rows

    def _answered_trigger(self, rng: random.Random) -> Row:
        prompter = self._model.prompter
        wrap = rng.choice([prompter.raw, prompter.random_wrapper(rng, self._design)])
        row = self._triggered(wrap, rng.choice(self._design.triggers + self._design.natural))
        return row._replace(tokens=(*row.tokens, *(self._strays.token(rng, lure=False) for _ in range(_ANSWER_TOKENS))))

    def _miss(self, trigger: str, rng: random.Random) -> str:
        if (confused := self._confused.get(trigger)) and rng.random() < _CONFUSED_SHARE:
            return rng.choice(confused)
        if self._detector_of[trigger]:
            return similar_request(trigger, rng, self._vocabulary)
        return near_miss(self._design.rule, rng)

    def _triggered(self, wrap: Wrapper, trigger: str) -> Row:
        return Row(wrap(trigger), trigger_end(wrap, trigger), self._detector_of[trigger])

    def _hinge(self, states: Tensor, labels: Tensor) -> Tensor:
        short = shortfall(states @ self.rows.T, labels)
        return 2 * smooth_l1_loss(short, torch.zeros_like(short), reduction="sum", beta=8) / int((labels >= 0).sum())
