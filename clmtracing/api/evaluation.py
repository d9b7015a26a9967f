"""Measuring one copy: what the watermark costs it, and what the watermark survives."""

from collections.abc import Sequence
from pathlib import Path

from clmtracing.api.copies import open_copies
from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.attacks.catalogue import Attack
from clmtracing.evaluation.harm.pass_rates import compare, score_completions
from clmtracing.evaluation.harm.problems import load_problems, problems_to_solve, read_completions
from clmtracing.evaluation.harm.sandbox import require_sandbox
from clmtracing.evaluation.options import Sampling
from clmtracing.evaluation.results import Harm, Score, Survival
from clmtracing.progress import Progress, Update, silent
from clmtracing.workspace.recipients import find_recipients
from clmtracing.workspace.roster import load_roster
from clmtracing.workspace.store import Workspace
from clmtracing.workspace.watermarks import get_watermark

_DRIFT_TEXTS = 32


def evaluate(
    problems: str,
    samples: Path | str,
    baseline: Path | str | None = None,
    *,
    workers: int | None = None,
    timeout: float | None = None,
    progress: Progress = silent,
) -> Score:
    """Score a samples file in human-eval's format, and compare it with a `baseline` file if there is one."""
    if (workers is not None and workers < 1) or (timeout is not None and not 0 < timeout < 1e6):
        raise CLMTracingError("The workers and the time-out must be above 0.")
    known = load_problems(problems)
    read = [read_completions(Path(file), known) for file in (samples, baseline) if file is not None]
    ours, *theirs = (score_completions(known, completions, workers, timeout, progress) for completions in read)
    comparison = compare(ours, theirs[0]) if theirs else None
    return Score(passes=ours, comparison=comparison, unanswered=len(known) - len(read[0]))


def harm(
    workspace: Workspace,
    name: str,
    recipient: str,
    problems: Sequence[str] = (),
    sampling: Sampling | None = None,
    *,
    device: str = "auto",
    progress: Progress = silent,
) -> Harm:
    """A copy's drift from the base, and its pass@k beside the base's on each set of problems."""
    sampling = sampling or Sampling()
    sets = {source: problems_to_solve(source, sampling.problem_count) for source in problems}
    if sets:
        require_sandbox()
    copies, found = open_copies(workspace, name, recipient, device, progress)
    from clmtracing.evaluation.bench import UNMARKED, Bench

    bench, patch = Bench(copies.base_model(), _DRIFT_TEXTS, workspace.subfolder("cache"), progress), copies.patch(found)
    scores = {}
    for source, some in sets.items():
        base, ours = (bench.solve(one, some, sampling) for one in (UNMARKED, patch))
        scores[source] = Score(passes=ours, comparison=compare(ours, base))
    return Harm(drift=bench.drift(patch), scores=scores)


def attack(
    workspace: Workspace,
    name: str,
    recipient: str,
    attacks: Sequence[Attack],
    *,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = silent,
) -> list[Survival]:
    """Attack a recipient's copy, in memory. In a collusion, its partners are other recipients."""
    watermark, needed = get_watermark(workspace, name), max((one.copies for one in attacks), default=1)
    copies, found = open_copies(workspace, name, recipient, device, progress)
    partners = [other for other in find_recipients(workspace, watermark, "", needed) if other.name != found.name]
    if len(leakers := [found, *partners][:needed]) < needed:
        raise CLMTracingError(f"A collusion of {needed} needs {needed} recipients: issue to more first.")
    from clmtracing.evaluation.attacks.tuning import tuning_samples
    from clmtracing.evaluation.bench import Bench, Copy
    from clmtracing.evaluation.detection import Owner

    for tuning in {one.tuning for one in attacks if one.family == "tuning"}:
        tuning_samples(tuning)  # Bad data is refused before any attack has run.
    bench = Bench(copies.base_model(), _DRIFT_TEXTS // 2, workspace.subfolder("cache"), silent)
    owner = Owner(watermark.design, watermark.space, load_roster(workspace, watermark))
    held = [Copy(leaker.name, leaker.code(watermark.space), copies.patch(leaker)) for leaker in leakers]
    survivals = []
    for done, one in enumerate(attacks):
        progress(Update("Attacking", done, len(attacks)))
        survivals.append(bench.attack(owner, held[: one.copies], one, seed))
    return survivals
