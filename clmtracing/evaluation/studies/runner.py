"""Running a plan. Each cell is saved as soon as it is measured, and one that is already saved is not measured again."""

import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from clmtracing.checkpoints.devices import describe_device
from clmtracing.checkpoints.folders import Checkpoint, find_checkpoint, require_plain_causal_lm
from clmtracing.checkpoints.loading import load_model
from clmtracing.evaluation.attacks.catalogue import Attack
from clmtracing.evaluation.attacks.tuning import tuning_samples
from clmtracing.evaluation.bench import Bench
from clmtracing.evaluation.harm.problems import Problem, problems_to_solve
from clmtracing.evaluation.harm.sandbox import require_sandbox
from clmtracing.evaluation.inspection import inspect_patch
from clmtracing.evaluation.probes import activations, probe_families, success_rates
from clmtracing.evaluation.results import Survival
from clmtracing.evaluation.studies.contenders import Contender
from clmtracing.evaluation.studies.plans import ORIGINAL, Plan
from clmtracing.evaluation.studies.records import CopyReport, Ledger, Result, Solved
from clmtracing.files import fingerprint
from clmtracing.progress import Progress, Update
from clmtracing.selection.scores import Scores
from clmtracing.watermark.design import Design, draw_design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.sample_sources import load_samples

_LIBRARIES = ("clmtracing", "torch", "transformers", "peft", "libcst", "numpy", "scipy")


class _Cell(NamedTuple):
    method: str
    seed: int
    contender: Contender
    doing: str
    key: str
    measure: Callable[[], CopyReport | Solved | Survival]


def run_plan(plan: Plan, total: int, ledger: Ledger, folder: Path, device: str, progress: Progress) -> None:
    # Everything that can be refused is read first, and not after an hour of training.
    progress(Update("Reading the data"))
    if plan.problems:
        require_sandbox()
    problems = {label: problems_to_solve(one, plan.sampling.problem_count) for label, one in plan.problems.items()}
    data = cache(lambda tuning: fingerprint(tuning_samples(tuning)))
    attacks = {attack: data(attack.tuning) if attack.family == "tuning" else "" for attack in plan.attacks}
    checkpoints = {source: find_checkpoint(source) for source in plan.models}
    designs = {source: _designs(plan, source, checkpoint) for source, checkpoint in checkpoints.items()}
    versions = {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}

    done, doing = 0, "Loading the model"

    def report(update: Update) -> None:
        progress(Update(doing, done, total))

    for source, checkpoint in checkpoints.items():
        trusted = any(design.settings.trust_remote_code for design in designs[source].values())
        bench = Bench(load_model(checkpoint, device, trust_remote_code=trusted), plan.drift_texts, folder, report)
        scored: dict[str, tuple[Scores, float]] = {}
        contenders = {
            place: Contender(bench.model, design, plan.recipients, folder, report, scored, marked=place[0] != ORIGINAL)
            for place, design in designs[source].items()
        }
        for cell in _cells(plan, bench, contenders, problems, attacks):
            doing, started, design = f"{cell.method}: {cell.doing}", time.perf_counter(), cell.contender.design
            progress(Update(doing, done, total))
            result = ledger.find(cell.key) or Result(
                outcome=cell.measure(),
                seconds=time.perf_counter() - started,
                at=datetime.now(UTC).isoformat(timespec="seconds"),
                model=design.base,
                method=cell.method,
                seed=cell.seed,
                settings=design.settings,
                versions=versions,
                hardware=f"{describe_device(bench.model.device)}, {bench.model.network.dtype}",
            )
            ledger.add(cell.key, result.model_copy(update={"model": design.base, "method": cell.method}))
            done += 1
    progress(Update("Done", total, total))


def _designs(plan: Plan, source: str, checkpoint: Checkpoint) -> dict[tuple[str, int], Design]:
    """A seed gives every method the same key. Anybody can derive it, so no copy of a study is ever issued."""
    designs, samples = {}, cache(load_samples)
    for method in (ORIGINAL, *plan.methods):
        settings = plan.settings(source, method)
        require_plain_causal_lm(checkpoint, settings.trust_remote_code or method == ORIGINAL)
        for seed in plan.seeds:
            drawn = samples(settings.samples, settings.sample_count)
            designs[method, seed] = draw_design(checkpoint.as_base(), settings, drawn, Key(f"study {seed}".encode()))
    return designs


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
