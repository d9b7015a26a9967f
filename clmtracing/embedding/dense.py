"""Ordinary fine-tuning, with whole tensors trained: for the scores, the baselines and the attacks."""

import copy
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median_low

import torch

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import WHOLE, Entries, Patch
from clmtracing.embedding.examples import Example, cross_entropy
from clmtracing.embedding.packing import pack
from clmtracing.embedding.sparse import rms
from clmtracing.embedding.training import Loss, require_finite, schedule
from clmtracing.progress import Progress, Update


def trainable_copy(model: Model) -> Model:
    """In fp32, since a small step is lost in a narrower weight."""
    return replace(model, network=copy.deepcopy(model.network).float().requires_grad_(True))


def typical_weight(model: Model) -> float:
    return median_low(rms(linear.module.weight).item() for linear in model.architecture.linears.values())


def fitting(tuned: Model, draw: Callable[[], Sequence[Example]]) -> Callable[[int], Loss]:
    """Cross-entropy on a new draw of examples at each step."""

    def loss_at(step: int) -> Loss:
        examples = draw()
        packed = pack([example.inputs for example in examples])
        return lambda: (cross_entropy(tuned, packed.hidden(tuned), packed.places, examples), {})

    return loss_at


def in_epochs(examples: Sequence[Example], count: int, rng: random.Random) -> Callable[[], list[Example]]:
    """Draws `count` examples at a time, and each of them once before any comes again."""
    waiting: list[Example] = []

    def draw() -> list[Example]:
        if len(waiting) < count:
            waiting[:0] = rng.sample(examples, len(examples))
        return [waiting.pop() for _ in range(min(count, len(waiting)))]

    return draw


def fine_tune(
    base: Model,
    tuned: Model,
    loss_at: Callable[[int], Loss],
    steps: range,
    learning_rate: float,
    stage: str,
    progress: Progress,
) -> None:
    """Adam on each parameter of `tuned` that takes a gradient, computing in the dtype of `base`."""
    trained = [parameter for parameter in tuned.network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(trained, fused=True)
    for step in steps:
        with torch.autocast(base.device.type, torch.bfloat16, enabled=base.network.dtype == torch.bfloat16):
            loss, figures = loss_at(step)()
        require_finite(loss).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.param_groups[0]["lr"] = learning_rate * schedule(step - steps.start, len(steps))
        optimiser.step()
        optimiser.zero_grad()
        progress(Update(stage, step + 1, steps.stop, {"loss": loss.item(), **figures}))


def whole_patch(tuned: Model) -> Patch:
    """Every tensor that was trained."""
    return Patch(
        {
            name: Entries(WHOLE, weight.detach().flatten().to("cpu", tuned.stored_dtype(name), copy=True))
            for name, weight in tuned.architecture.parameters.items()
            if weight.requires_grad
        }
    )
