"""Measuring a study's cells, on this machine or on a worker."""

import platform
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from clmtracing.checkpoints.devices import describe_device
from clmtracing.checkpoints.folders import Base, find_base
from clmtracing.checkpoints.loading import load_model
from clmtracing.evaluation.attacks.catalogue import Attack
from clmtracing.evaluation.bench import Bench
from clmtracing.evaluation.harm.problems import Problem
from clmtracing.evaluation.inspection import inspect_patch
from clmtracing.evaluation.probes import activations, probe_families, success_rates
from clmtracing.evaluation.results import Survival
from clmtracing.evaluation.studies.contenders import Contender
from clmtracing.evaluation.studies.plans import ORIGINAL, Plan
from clmtracing.evaluation.studies.records import CopyReport, Result, Solved
from clmtracing.files import fingerprint
from clmtracing.selection.scores import Scores
from clmtracing.watermark.design import Design

_LIBRARIES = ("clmtracing", "torch", "transformers", "peft", "libcst", "numpy", "scipy")
Designs = Mapping[tuple[str, int], Design]
"""Of one model, by method and seed."""


class Measured(NamedTuple):
    key: str
    model: Base
    method: str
    result: Result | None
    """None if its key was known."""


class _Cell(NamedTuple):
    method: str
    seed: int
    contender: Contender
    doing: str
    key: str
    measure: Callable[[], CopyReport | Solved | Survival]


@dataclass(frozen=True)
class Work:
    plan: Plan
    problems: Mapping[str, Sequence[Problem]]
    attacks: Mapping[Attack, str]
    """Each with a fingerprint of its data."""
    known: Container[str]
    device: str

    def measure(self, designs: Designs, cache: Path, announce: Callable[[str], None]) -> Iterator[Measured]:
        plan, base, doing = self.plan, next(iter(designs.values())).base, "Loading the model"

        def report(update: object = None) -> None:
            announce(doing)

        trusted = any(design.settings.trust_remote_code for design in designs.values())
        model = load_model(find_base(base, cache=cache), self.device, trust_remote_code=trusted)
        bench = Bench(model, plan.drift_texts, cache, report)
        scored: dict[str, tuple[Scores, float]] = {}
        contenders = {
            place: Contender(model, design, plan.recipients, cache, report, scored, marked=place[0] != ORIGINAL)
            for place, design in designs.items()
        }
        for cell in _cells(plan, bench, contenders, self.problems, self.attacks):
            doing = f"{cell.method}: {cell.doing}"
            report()
            yield Measured(cell.key, base, cell.method, None if cell.key in self.known else _result(cell, bench))


def _result(cell: _Cell, bench: Bench) -> Result:
    started, design = time.perf_counter(), cell.contender.design
    return Result(
        outcome=cell.measure(),
        seconds=time.perf_counter() - started,
        at=datetime.now(UTC).isoformat(timespec="seconds"),
        model=design.base,
        method=cell.method,
        seed=cell.seed,
        settings=design.settings,
        versions=_versions(),
        hardware=f"{describe_device(bench.model.device)}, {bench.model.network.dtype}",
    )


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}


def _cells(
    plan: Plan,
    bench: Bench,
    contenders: Mapping[tuple[str, int], Contender],
    problems: Mapping[str, Sequence[Problem]],
    attacks: Mapping[Attack, str],
) -> Iterator[_Cell]:
    """Every method's copy first, so that a study that is cut short already compares them all."""
    sizes = plan.probes, plan.drift_texts, plan.recipients
    for place, one in contenders.items():
        yield _Cell(*place, one, "embedding", fingerprint(one.key, sizes), partial(_report, bench, one, plan.probes))
    for place, one in contenders.items():
        for label, some in problems.items():
            key = fingerprint(one.key, label, some, plan.sampling)
            yield _Cell(*place, one, label, key, partial(_solve, bench, one, label, some, plan))
    for place, one in contenders.items():
        for attack, data in attacks.items() if place[0] not in {ORIGINAL, *plan.unattacked} else ():
            key = fingerprint(one.key, sizes[1:], attack, data)
            yield _Cell(*place, one, attack.label, key, partial(_attack, bench, one, attack, place[1]))


def _report(bench: Bench, contender: Contender, probes: int) -> CopyReport:
    (copy, seconds), design, model = contender.copy(0), contender.design, bench.model
    has_triggers = design.settings.can_trace
    with bench.holding(copy.patch):
        detection = contender.owner.detect(model, {copy.recipient: copy.code})
        wsr = success_rates(model, design.triggers, copy.code) if has_triggers else {}
        families = probe_families(design, probes, design.key.rng("study probes")) if has_triggers else {}
        fired = activations(model, families, copy.code)
    ranges = {"changed_range", "unchanged_range", "within_range"}
    return CopyReport(
        seconds_once=contender.seconds_once,
        seconds_each=seconds,
        changed_weights=len(copy.patch),
        detection=detection,
        wsr=wsr,
        families=fired,
        drift=bench.drift(copy.patch),
        **inspect_patch(model, copy.patch).model_dump(include=ranges) if copy.patch and not copy.patch.is_dense else {},
    )


def _solve(bench: Bench, contender: Contender, label: str, problems: Sequence[Problem], plan: Plan) -> Solved:
    passes = bench.solve(contender.copy(0)[0].patch, problems, plan.sampling)
    return Solved(problems=label, sampling=plan.sampling, passes=passes)


def _attack(bench: Bench, contender: Contender, attack: Attack, seed: int) -> Survival:
    copies = [contender.copy(number)[0] for number in range(attack.copies)]
    return bench.attack(contender.owner, copies, attack, seed)
