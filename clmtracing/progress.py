"""How long steps report to whoever runs them: a progress bar, a job's row, or nobody."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Update:
    stage: str
    done: int = 0
    total: int = 1
    metrics: Mapping[str, float] = field(default_factory=dict)


Progress = Callable[[Update], None]


def silent(update: Update) -> None:
    """Discard an update."""
