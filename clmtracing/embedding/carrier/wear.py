"""The two kinds of damage that the carrier is fitted to withstand: a weaker change, and noise."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Self

import torch
from torch import Tensor

from clmtracing.checkpoints.loading import Model

_WEAKEST, _NOISIEST = 0.42, 0.25


class Wear(NamedTuple):
    strength: float = 1.0
    """The share of the change that is left, as after merging with the base."""
    noise: float = 0.0
    """The error in each layer's output over its RMS. It stands for quantisation, pruning and fine-tuning."""
    seed: int = 0

    @classmethod
    def draw(cls, rng: random.Random) -> Self:
        if rng.random() < 0.5:
            return cls(rng.uniform(_WEAKEST, 0.6), rng.uniform(0, _NOISIEST / 4), rng.getrandbits(63))
        return cls(rng.uniform(0.85, 1), rng.uniform(_NOISIEST / 3, _NOISIEST), rng.getrandbits(63))

    @contextmanager
    def noisy(self, model: Model) -> Iterator[None]:
        generator = torch.Generator().manual_seed(self.seed)

        def disturb(module: object, inputs: object, output: Tensor) -> Tensor:
            # One draw for all tokens, as a changed weight errs alike on tokens that are alike.
            error = torch.randn(output.shape[-1], generator=generator).to(output)
            return output + self.noise * error * output.detach().abs().mean(-1, keepdim=True)

        with ExitStack() as hooks:
            for linear in model.architecture.linears.values() if self.noise else ():
                hooks.enter_context(linear.module.register_forward_hook(disturb))
            yield
