"""Vaccine's adversarial step (paper 3.4.2): train against the worst small change to the attention outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def worst_perturbation(
    attentions: Sequence[nn.Module], loss: Callable[[], Tensor], rho: float, copies: int = 1
) -> dict[nn.Module, Tensor]:
    """rho * g / |g|, with g the loss's gradient at each attention output, and one norm over all of a copy's."""
    outputs: dict[nn.Module, Tensor] = {}

    def keep(module: nn.Module, inputs: Any, output: tuple[Tensor, ...]) -> None:
        outputs[module] = output[0].requires_grad_()

    with ExitStack() as hooks:
        for attention in attentions:
            hooks.enter_context(attention.register_forward_hook(keep))
        value = loss()
    grads = torch.autograd.grad(value, list(outputs.values()), materialize_grads=True)
    flat = [grad.reshape(copies, -1) for grad in grads]
    lengths = [torch.linalg.vector_norm(rows, dim=1, dtype=torch.float32).to(value.device) for rows in flat]
    scale = rho / (torch.stack(lengths).norm(dim=0)[:, None] + 1e-12)
    return {
        module: (rows * scale.to(rows)).view_as(output)
        for (module, output), rows in zip(outputs.items(), flat, strict=True)
    }


@contextmanager
def perturbed(perturbation: dict[nn.Module, Tensor]) -> Iterator[None]:
    def add(module: nn.Module, inputs: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (output[0] + perturbation[module], *output[1:])

    with ExitStack() as hooks:
        for attention in perturbation:
            hooks.enter_context(attention.register_forward_hook(add))
        yield
