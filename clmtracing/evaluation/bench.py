"""One loaded base, which is made into a copy, attacked, measured and made the base again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.evaluation.attacks import weights
from clmtracing.evaluation.attacks.catalogue import Attack
from clmtracing.evaluation.attacks.tuning import tune
from clmtracing.evaluation.detection import Owner
from clmtracing.evaluation.harm.completions import complete
from clmtracing.evaluation.harm.drift import DriftMeter
from clmtracing.evaluation.harm.pass_rates import score_completions
from clmtracing.evaluation.harm.problems import Problem
from clmtracing.evaluation.options import Sampling
from clmtracing.evaluation.results import Drift, Passes, Survival
from clmtracing.files import fingerprint
from clmtracing.progress import Progress
from clmtracing.watermark.codes import Code
from clmtracing.watermark.stdlib_samples import stdlib_samples

UNMARKED = Patch({})


class Copy(NamedTuple):
    recipient: str
    code: Code
    patch: Patch


class Bench:
    def __init__(self, model: Model, drift_texts: int, cache: Path, progress: Progress) -> None:
        self.model, self._cache, self._progress = model, cache, progress
        self._meter = DriftMeter(model, stdlib_samples("held-out")[:drift_texts])
        self._base = {name: weight.to("cpu", copy=True) for name, weight in model.architecture.parameters.items()}

    def drift(self, patch: Patch) -> Drift:
        with self.holding(patch):
            return self._meter.measure()

    def solve(self, patch: Patch, problems: Sequence[Problem], sampling: Sampling) -> Passes:
        """Completions are kept under what made them, so the base's are generated once, whoever asks."""
        made_by = fingerprint(self.model.checkpoint.sha256, patch.to_bytes(), problems, sampling)
        with self.holding(patch):
            file = self._cache / f"completions-{made_by}.jsonl"
            completions = complete(self.model, problems, sampling, file, self._progress)
        return score_completions({one.task_id: one for one in problems}, completions, progress=self._progress)

    def attack(self, owner: Owner, copies: Sequence[Copy], attack: Attack, seed: int) -> Survival:
        """The first copy is attacked. In a collusion, the others are its partners'."""
        with self.holding(copies[0].patch), torch.random.fork_rng():
            torch.manual_seed(seed)
            self._damage(attack, [copy.patch for copy in copies[1:]])
            detection = owner.detect(self.model, {copy.recipient: copy.code for copy in copies}, attack)
            return Survival(attack=attack, detection=detection, damage=self._meter.measure())

    @contextmanager
    def holding(self, patch: Patch) -> Iterator[None]:
        """Afterwards the model is the base again, whatever was done to it meanwhile."""
        try:
            patch.write(self.model.architecture.parameters)
            yield
        finally:
            for name, weight in self.model.architecture.parameters.items():
                weight.copy_(self._base[name])

    def _damage(self, attack: Attack, partners: Sequence[Patch]) -> None:
        model, strength = self.model, attack.strength
        match attack.kind:
            case "fine-tuning" | "lora":
                tune(model, attack, self._progress)
            case "quantisation":
                weights.quantise(model, strength)
            case "magnitude-pruning":
                weights.prune_by_magnitude(model, strength)
            case "activation-pruning":
                weights.prune_by_activation(model, strength)
            case "noise":
                weights.add_noise(model, strength)
            case "merging":
                weights.merge(model, self._base, strength)
            case "reset-entries" | "reset-rows" | "reset-columns":
                weights.reset_outliers(model, strength, {"reset-rows": 1, "reset-columns": 0}.get(attack.kind))
            case "reset-idle":
                weights.reset_neurons(model, strength, weights.idleness)
            case "reset-similar":
                weights.reset_neurons(model, strength, weights.similarity)
            case "reset-aligned":
                weights.reset_neurons(model, strength, weights.alignment)
            case "averaging" | "zero-differences":
                weights.collude(model, self._base, partners, average=attack.kind == "averaging")
