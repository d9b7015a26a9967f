"""What a study has measured, one cell at a time."""

from typing import Protocol

from pydantic import BaseModel

from clmtracing.checkpoints.folders import Base
from clmtracing.evaluation.options import Sampling
from clmtracing.evaluation.results import Detection, Drift, Passes, Rate, Survival
from clmtracing.evaluation.studies.plans import Plan
from clmtracing.settings import Settings


class CopyReport(BaseModel):
    seconds_once: float
    seconds_each: float
    changed_weights: int
    detection: Detection
    wsr: dict[str, float]
    families: dict[str, Rate]
    drift: Drift
    changed_range: tuple[float, float] | None = None
    unchanged_range: tuple[float, float] | None = None
    within_range: float | None = None


class Solved(BaseModel):
    problems: str
    sampling: Sampling
    passes: Passes


class Result(BaseModel):
    model: Base
    method: str
    seed: int
    settings: Settings
    versions: dict[str, str]
    hardware: str
    at: str
    seconds: float
    outcome: CopyReport | Solved | Survival


class Study(BaseModel):
    title: str
    created: str
    plan: Plan
    results: list[Result]

    @property
    def cells(self) -> int:
        """How many results it will have when it is done."""
        plan = self.plan
        attacked = sum(method not in plan.unattacked for method in plan.methods)
        each = (len(plan.methods) + 1) * (1 + len(plan.problems)) + attacked * len(plan.attacks)
        return len(plan.models) * len(set(plan.seeds)) * each


class Ledger(Protocol):
    """Where results are kept. A key stands for everything that a result depends on."""

    def known(self) -> set[str]: ...

    def find(self, key: str) -> Result: ...

    def add(self, key: str, result: Result) -> None: ...
