"""How far a fine-tune would move each weight, worked out for one block at a time.

A real fine-tune holds a second model, its gradients and Adam's state. Here the weights stay the base's, so every
batch's gradient is known without taking a step. On the way up, each block's input goes to a temporary file. On the way
down, a block is run again on each batch, and Adam is played over those gradients for that block's tensors alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, Any

import torch
from torch import Tensor, nn

from clmtracing.checkpoints.architecture import Linear
from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.examples import Example, cross_entropy
from clmtracing.embedding.packing import pack
from clmtracing.embedding.training import require_finite, schedule
from clmtracing.progress import Progress, Update

Batches = Sequence[Sequence[Example]]


def blockwise_movements(
    model: Model, linears: Sequence[Linear], runs: Sequence[Batches], learning_rate: float, progress: Progress
) -> Iterator[tuple[str, list[Tensor]]]:
    """Each layer's name, and |w_tuned - w_base| for each of the fine-tunes in `runs`. The top block comes first."""
    blocks, lowest = model.architecture.blocks, min(linear.block for linear in linears)
    progress(Update("Scoring", 0, len(blocks) - lowest))
    with ExitStack() as files:
        descents = [[_Descent(model, batch, files.enter_context(TemporaryFile())) for batch in some] for some in runs]
        for done, index in enumerate(reversed(range(lowest, len(blocks))), 1):
            weights = {linear.name: linear.module.weight for linear in linears if linear.block == index}
            moved = [_play_adam(blocks[index], list(weights.values()), some, learning_rate) for some in descents]
            for name in weights:
                yield name, [movements.pop(0) for movements in moved]
            progress(Update("Scoring", done, len(blocks) - lowest))


class _Descent:
    """One batch's backward pass, which waits between blocks."""

    def __init__(self, model: Model, examples: Sequence[Example], file: IO[bytes]) -> None:
        self._file, packed, tops = file, pack([example.inputs for example in examples]), []
        self._calls: list[tuple[Sequence[Any], dict[str, Any]]] = []

        def keep(block: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            file.write(arguments[0].contiguous().cpu().view(torch.uint8).numpy().data)
            self._calls.append((arguments[1:], options))

        def top(block: nn.Module, arguments: object, output: Tensor | tuple[Tensor, ...]) -> None:
            tops.append(_states(output).requires_grad_())

        with ExitStack() as hooks:
            for block in model.architecture.blocks:
                hooks.enter_context(block.register_forward_pre_hook(keep, with_kwargs=True))
            hooks.enter_context(block.register_forward_hook(top))
            loss = cross_entropy(model, packed.hidden(model), packed.places, examples)
        (self._grad,) = torch.autograd.grad(require_finite(loss), tops)

    def through(self, block: nn.Module, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        """Go down through the next block, and give the gradients of these weights of it."""
        (arguments, options), like = self._calls.pop(), self._grad
        self._file.seek(len(self._calls) * like.nbytes)
        states = torch.frombuffer(bytearray(self._file.read(like.nbytes)), dtype=like.dtype).view(like.shape)
        states = states.to(like.device).requires_grad_()
        try:
            for weight in weights:
                weight.requires_grad_()
            output = _states(block(states, *arguments, **options))
            self._grad, *grads = torch.autograd.grad(output, [states, *weights], self._grad.to(output.device))
        finally:
            block.requires_grad_(False)
        return grads


def _states(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


def _play_adam(block: nn.Module, weights: Sequence[Tensor], descents: Sequence[_Descent], rate: float) -> list[Tensor]:
    changes = [torch.zeros_like(weight, dtype=torch.float32) for weight in weights]
    # One for each tensor, so that only one gradient at a time is widened to fp32.
    optimisers = [torch.optim.Adam([change], fused=True) for change in changes]
    for step, descent in enumerate(descents):
        for change, optimiser, grad in zip(changes, optimisers, descent.through(block, weights), strict=True):
            change.grad, optimiser.param_groups[0]["lr"] = (
                grad.float().contiguous(),
                rate * schedule(step, len(descents)),
            )
            optimiser.step()
            change.grad = None
    return [change.abs_().cpu() for change in changes]
