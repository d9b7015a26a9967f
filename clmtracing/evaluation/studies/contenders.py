"""One method in a study. What it trains is cached with the time that it took, so nothing is trained twice."""

import json
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import safe_open
from torch import Tensor

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.methods import Prepared, get_method
from clmtracing.embedding.training import Run
from clmtracing.evaluation.bench import UNMARKED, Copy
from clmtracing.evaluation.detection import Owner
from clmtracing.files import fingerprint, staged
from clmtracing.progress import Progress
from clmtracing.selection.scores import Scores
from clmtracing.selection.scoring import compute_scores
from clmtracing.selection.strategies import select
from clmtracing.tracing.verdict import Roster
from clmtracing.watermark.codes import CodeSpace
from clmtracing.watermark.design import Design

Made = tuple[Mapping[str, Tensor], dict[str, Any]]


class Contender:
    """`scored` is shared among a model's contenders, many of which differ only in what they do with the scores."""

    def __init__(
        self,
        model: Model,
        design: Design,
        recipients: int,
        cache: Path,
        progress: Progress,
        scored: dict[str, tuple[Scores, float]],
        *,
        marked: bool,
    ) -> None:
        self.design, self.key = design, fingerprint(design.model_dump_json(), marked)
        self._model, self._cache, self._scored, self._marked = model, cache, scored, marked
        self._names = [f"recipient {number}" for number in range(recipients)]
        self._method, self._run = get_method(design.settings.method), Run(progress, checked=False)

    @cached_property
    def owner(self) -> Owner:
        space = self._prepared[0].space
        return Owner(self.design, space, Roster.derive(space, self.design.key, self._names))

    @property
    def seconds_once(self) -> float:
        return self._prepared[1]

    def copy(self, number: int) -> tuple[Copy, float]:
        """That recipient's copy, and the seconds that its patch took."""
        code = self.owner.space.code(self.owner.roster.codes[number].tobytes())

        def make() -> Made:
            started = time.perf_counter()
            (patch,) = self._method.patches_for(self._prepared[0], self.design, [code], lambda: self._model, self._run)
            return patch.to_tensors(), {"seconds": time.perf_counter() - started}

        if not self._marked:
            return Copy(self._names[number], code, UNMARKED), 0
        tensors, notes = self._cached(str(number), make) if self.design.settings.trains_each_recipient else make()
        return Copy(self._names[number], code, Patch.from_tensors(tensors)), notes["seconds"]

    @cached_property
    def _prepared(self) -> tuple[Prepared, float]:
        def make() -> Made:
            scores, scoring = self._scores()
            started, selection = time.perf_counter(), select(scores, self.design.settings, self.design.key)
            prepared = self._method.prepare(self._model, self.design, selection, self._run)
            seconds = scoring + time.perf_counter() - started
            return prepared.tensors, {"space": prepared.space.model_dump(), "seconds": seconds}

        if not self._marked:
            return Prepared(CodeSpace.of_letters(self.design.settings.code_length), {}, {}), 0
        tensors, notes = self._cached("prepared", make)
        return Prepared(CodeSpace.model_validate(notes["space"]), tensors, {}), notes["seconds"]

    def _scores(self) -> tuple[Scores, float]:
        design = self.design
        used = design.settings.model_dump(
            include={"method", "selection", "t", "score_steps", "scoring", "sample_tokens"}
        )
        if (key := fingerprint(design.key.secret, design.triggers, design.negatives, design.samples, used)) not in (
            self._scored
        ):
            started, linears = time.perf_counter(), self._method.selectable(self._model)
            scores = compute_scores(self._model, design, linears, self._cache, self._run.progress)
            self._scored[key] = scores, time.perf_counter() - started
        return self._scored[key]

    def _cached(self, name: str, make: Callable[[], Made]) -> Made:
        path = self._cache / f"study-{self.key}-{name}.safetensors"
        if not path.exists():
            tensors, notes = make()
            with staged(path, private=True) as draft:
                draft.write_bytes(safetensors.torch.save(dict(tensors), {"notes": json.dumps(notes)}))
        return safetensors.torch.load_file(path), json.loads(safe_open(path, "pt").metadata()["notes"])
