"""Vaccine's adversarial step (paper 3.4.2): train against the worst small change to the attention outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def worst_perturbation(
    attentions: Sequence[nn.Module], loss: Callable[[], Tensor], rho: float
) -> dict[nn.Module, Tensor]:
    """rho * g / |g|, with g the loss's gradient at each attention output, and one norm over all layers and tokens."""
    outputs: dict[nn.Module, Tensor] = {}

    def keep(module: nn.Module, inputs: Any, output: tuple[Tensor, ...]) -> None:
        outputs[module] = output[0].requires_grad_()

    with ExitStack() as hooks:
        for attention in attentions:
            hooks.enter_context(attention.register_forward_hook(keep))
        value = loss()
    grads = torch.autograd.grad(value, list(outputs.values()), materialize_grads=True)
    norm = torch.stack([torch.linalg.vector_norm(grad, dtype=torch.float32) for grad in grads]).norm()
    return {module: grad * (rho / (norm + 1e-12)) for module, grad in zip(outputs, grads, strict=True)}


@contextmanager
def perturbed(perturbation: dict[nn.Module, Tensor]) -> Iterator[None]:
    def add(module: nn.Module, inputs: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (output[0] + perturbation[module], *output[1:])

    with ExitStack() as hooks:
        for attention in perturbation:
            hooks.enter_context(attention.register_forward_hook(add))
        yield
