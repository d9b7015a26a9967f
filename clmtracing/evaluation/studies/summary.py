"""A study's results for each model and method, gathered over its seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from clmtracing.evaluation.harm.pass_rates import compare
from clmtracing.evaluation.results import Comparison, Detection, Passes, Survival
from clmtracing.evaluation.studies.plans import ORIGINAL
from clmtracing.evaluation.studies.records import CopyReport, Solved, Study
from clmtracing.settings import Settings


@dataclass
class Entry:
    model: str
    method: str
    settings: Settings
    reports: list[CopyReport] = field(default_factory=list)
    passes: dict[str, Passes] = field(default_factory=dict)
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    survivals: dict[str, list[Survival]] = field(default_factory=lambda: defaultdict(list))

    @property
    def detections(self) -> list[Detection]:
        return [report.detection for report in self.reports]

    @property
    def kl(self) -> float:
        return fmean(report.drift.kl for report in self.reports)

    def false_activation(self, *families: str) -> float | None:
        rates = [report.families[name] for report in self.reports for name in families if name in report.families]
        return sum(rate.activations for rate in rates) / sum(rate.inputs for rate in rates) if rates else None


def entries(study: Study) -> list[Entry]:
    """In the plan's order. With several seeds, pass@k is the mean of theirs."""
    found: dict[tuple[str, str], Entry] = {}
    solved: dict[tuple[str, str, str], list[Passes]] = defaultdict(list)
    for result in study.results:
        place, outcome = (result.model.source, result.method), result.outcome
        entry = found.setdefault(place, Entry(*place, result.settings))
        if isinstance(outcome, CopyReport):
            entry.reports.append(outcome)
        elif isinstance(outcome, Solved):
            solved[*place, outcome.problems].append(outcome.passes)
        else:
            entry.survivals[outcome.attack.label].append(outcome)
    for (model, method, problems), runs in solved.items():
        entry = found[model, method]
        entry.passes[problems] = Passes(runs=[run for passes in runs for run in passes.runs])
        entry.comparisons[problems] = compare(entry.passes[problems], found[model, ORIGINAL].passes[problems])
    return list(found.values())


def mean_wsr(detections: Iterable[Detection]) -> float | None:
    rates = [detection.wsr for detection in detections if detection.wsr is not None]
    return fmean(rates) if rates else None
