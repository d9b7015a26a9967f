"""Running a plan. Each cell is saved as soon as it is measured, and one that is already saved is not measured again."""

import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from clmtracing.checkpoints.folders import Checkpoint, find_checkpoint, require_plain_causal_lm
from clmtracing.cluster import fan_out
from clmtracing.evaluation.attacks.tuning import tuning_samples
from clmtracing.evaluation.harm.problems import problems_to_solve
from clmtracing.evaluation.harm.sandbox import require_sandbox
from clmtracing.evaluation.studies.cells import Designs, Measured, Work
from clmtracing.evaluation.studies.plans import ORIGINAL, Plan
from clmtracing.evaluation.studies.records import Ledger
from clmtracing.files import fingerprint
from clmtracing.progress import Progress, Update
from clmtracing.watermark.design import Design, draw_design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.sample_sources import load_samples


def run_plan(
    plan: Plan, total: int, ledger: Ledger, folder: Path, ray: str | None, device: str, progress: Progress
) -> None:
    # Everything that can be refused is read first, and not after an hour of training.
    progress(Update("Reading the data"))
    if plan.problems:
        require_sandbox()
    problems = {label: problems_to_solve(one, plan.sampling.problem_count) for label, one in plan.problems.items()}
    data = cache(lambda tuning: fingerprint(tuning_samples(tuning)))
    attacks = {attack: data(attack.tuning) if attack.family == "tuning" else "" for attack in plan.attacks}
    models = [_designs(plan, source, find_checkpoint(source, cache=folder)) for source in plan.models]
    known, done = ledger.known(), 0
    work = Work(plan, problems, attacks, known, device)

    def announce(doing: str) -> None:
        progress(Update(doing, done, total))

    if ray:  # A task is one method with one seed, since its cells share a training.
        tasks = [{place: design} for designs in models for place, design in designs.items()]
        memory = max(design.base.working_bytes for designs in models for design in designs.values())
        cells = fan_out(ray, partial(_measure_elsewhere, work), tasks, memory, device)
    else:
        cells = (cell for designs in models for cell in work.measure(designs, folder, announce))
    for key, model, method, result in cells:
        ledger.add(key, (result or ledger.find(key)).model_copy(update={"model": model, "method": method}))
        known.add(key)
        done += 1
        announce("Done" if done == total else "Measuring")


def _measure_elsewhere(work: Work, designs: Designs) -> Iterator[Measured]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from work.measure(designs, Path(scratch), lambda doing: None)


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
