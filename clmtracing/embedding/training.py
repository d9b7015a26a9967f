"""The training loop that every method shares."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from clmtracing.embedding.adversarial import perturbed, worst_perturbation
from clmtracing.embedding.sparse import SparseEngine
from clmtracing.errors import TrainingError
from clmtracing.files import staged
from clmtracing.progress import Progress, Update, silent
from clmtracing.settings import Settings

Loss = Callable[[], tuple[Tensor, dict[str, float]]]
"""One batch's loss and figures to report. The adversarial step calls it twice."""

_SAVE_EVERY_SECONDS = 5
_EXTRA_ROUNDS = 2


@dataclass(frozen=True)
class Run:
    """Where a training reports, and the file, if any, that it saves to and resumes from."""

    progress: Progress = silent
    snapshot: Path | None = None
    checked: bool = True
    """A study measures whatever comes out, so it skips the checks that would refuse a result."""


def make_optimiser(parameter: Tensor, learning_rate: float) -> torch.optim.Adam:
    return torch.optim.Adam([parameter], lr=learning_rate, betas=(0.9, 0.98))


def require_finite(loss: Tensor) -> Tensor:
    if not loss.isfinite():
        raise TrainingError("Training diverged: lower the learning rate.")
    return loss


def compute_gradients(engine: SparseEngine, loss: Loss, rho: float) -> dict[str, float]:
    perturbation = {}
    if rho:
        with engine.not_collecting():
            attentions = engine.model.architecture.attentions
            perturbation = worst_perturbation(attentions, lambda: loss()[0], rho, engine.copies)
    with perturbed(perturbation):
        value, figures = loss()
    engine.backward(require_finite(value))
    return {"loss": value.item(), **figures}


def train(
    engine: SparseEngine,
    settings: Settings,
    run: Run,
    loss_at: Callable[[int], Loss],
    good_enough: Callable[[], bool],
    others: Sequence[torch.optim.Adam] = (),
) -> None:
    """Train for the set steps, then in shorter rounds while not `good_enough`. `others` train further parameters."""
    optimisers = [make_optimiser(engine.delta, settings.learning_rate), *others]
    step, saved = _load(run.snapshot, optimisers), time.monotonic()
    with engine.attached():
        engine.write()
        for steps, pace in rounds(settings.steps):
            while step < steps.stop:
                figures = compute_gradients(engine, loss_at(step), settings.rho)
                engine.clip_gradients()
                for optimiser in optimisers:
                    peak = optimiser.defaults["lr"] * pace
                    optimiser.param_groups[0]["lr"] = peak * schedule(step - steps.start, len(steps))
                    optimiser.step()
                    optimiser.zero_grad()
                engine.write()
                step += 1
                # What `good_enough` finds steers the further rounds, so a resumed run has to ask it again.
                if run.snapshot and step <= settings.steps and time.monotonic() - saved > _SAVE_EVERY_SECONDS:
                    _save(run.snapshot, optimisers, step)
                    saved = time.monotonic()
                run.progress(Update("Training", step, steps.stop, figures))
            with torch.no_grad():
                if good_enough():
                    return


def rounds(steps: int) -> list[tuple[range, float]]:
    """The set steps, then shorter rounds at half the learning rate."""
    extra = max(1, steps // _EXTRA_ROUNDS)
    starts = range(steps, steps + extra * _EXTRA_ROUNDS, extra)
    return [(range(steps), 1.0), *((range(start, start + extra), 0.5) for start in starts)]


def schedule(step: int, length: int) -> float:
    """A short warm-up, then flat, then a straight line down over the second half."""
    return min(1.0, (step + 1) / min(10, 1 + length // 10), 0.03 + 2 * (length - step) / length)


def _save(path: Path, optimisers: Sequence[torch.optim.Adam], step: int) -> None:
    tensors = {"step": torch.tensor(step)}
    for index, optimiser in enumerate(optimisers):
        ((parameter, state),) = optimiser.state.items()
        tensors |= {f"{index}.{name}": value.detach() for name, value in {"value": parameter, **state}.items()}
    with staged(path, private=True) as draft:
        draft.write_bytes(safetensors.torch.save(tensors))


def _load(path: Path | None, optimisers: Sequence[torch.optim.Adam]) -> int:
    """Restore a snapshot if there is one, and give the step to go on from."""
    if path is None or not path.exists():
        return 0
    tensors = safetensors.torch.load(path.read_bytes())
    for index, optimiser in enumerate(optimisers):
        optimiser.param_groups[0]["params"][0].detach().copy_(tensors[f"{index}.value"])
        state = {name: tensors[f"{index}.{name}"] for name in ("step", "exp_avg", "exp_avg_sq")}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": {0: state}})
    return int(tensors["step"])
