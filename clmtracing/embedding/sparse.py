"""The sparse engine: gradients and optimiser state exist for the selected entries alone.

The current values are written into the frozen weights, so the forward pass is the model's own. The backward pass skips
each weight's full gradient, and keeps only the input columns that a selected entry multiplies.

Several copies can train in one batch, each on an equal share of its rows. The weights then stay the base's, and each
copy's changes are added to its own rows' outputs.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clmtracing.checkpoints.architecture import Linear
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Entries, Patch

Selection = Mapping[str, np.ndarray]
"""For each weight's name, positions in the flattened tensor."""

# Beyond this share of a weight, its whole gradient is quicker to multiply out than the selected columns are to gather.
_CROWDED = 1 / 500


class _Layer:
    def __init__(self, linear: Linear, indices: np.ndarray, start: int) -> None:
        self.linear, self.span = linear, slice(start, start + len(indices))
        self.flat_weight = linear.module.weight.detach().view(-1)
        self.indices = torch.tensor(indices, dtype=torch.long, device=self.flat_weight.device)
        self.outputs, self.inputs = linear.coordinates(self.indices)
        self.crowded = len(indices) > _CROWDED * len(self.flat_weight)
        self.changes: Tensor | None = None  # (copies, 1, entries), where there are several copies

    def multiply(self, inputs: Tensor) -> Tensor:
        output = torch.nn.functional.linear(inputs, self.linear.matrix, self.linear.module.bias)
        return self._corrected(output, self.outputs, inputs, self.inputs)

    def multiply_back(self, grad: Tensor) -> Tensor:
        return self._corrected(grad @ self.linear.matrix, self.inputs, grad, self.outputs)

    def _corrected(self, product: Tensor, written: Tensor, factor: Tensor, read: Tensor) -> Tensor:
        if self.changes is not None:
            extra = _columns(_by_copy(factor, len(self.changes)), read).mul_(self.changes)
            product.view(*extra.shape[:2], -1).scatter_add_(2, written.expand_as(extra), extra)
        return product


def _by_copy(tensor: Tensor, copies: int) -> Tensor:
    """(copies, tokens, features)"""
    return tensor.reshape(copies, -1, tensor.shape[-1])


def _columns(tensor: Tensor, columns: Tensor) -> Tensor:
    # On a CPU, gather is several times faster than index_select along the last dimension.
    return tensor.gather(2, columns.expand(*tensor.shape[:2], -1))


class _SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, delta: Tensor, layer: _Layer, engine: "SparseEngine") -> Tensor:
        ctx.layer, ctx.engine = layer, engine
        if engine.collecting:
            flat = _by_copy(inputs, engine.copies)
            ctx.save_for_backward(flat if layer.crowded else _columns(flat, layer.inputs))
        return layer.multiply(inputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None, None, None]:
        (grad,), layer, engine = grads, ctx.layer, ctx.engine
        for inputs in ctx.saved_tensors:
            flat = _by_copy(grad, engine.copies)
            engine.value_grad[:, layer.span] += (
                (flat.mT @ inputs)[:, layer.outputs, layer.inputs]
                if layer.crowded
                else _columns(flat, layer.outputs).mul_(inputs).sum(1)
            ).to(engine.value_grad.device)
        return layer.multiply_back(grad) if ctx.needs_input_grad[0] else None, None, None, None


class SparseEngine:
    """Trains `delta`: each entry's change, in units of its tensor's RMS, so that one learning rate fits any model."""

    def __init__(self, model: Model, selection: Selection, copies: int = 1) -> None:
        self.model, self.copies, self.collecting = model, copies, True
        self._layers: list[_Layer] = []
        count = 0
        for name, indices in selection.items():
            if len(indices):
                self._layers.append(_Layer(model.architecture.linears[name], indices, count))
                count += len(indices)
        self._original = torch.cat([one.flat_weight[one.indices].float().to(model.device) for one in self._layers])
        self._unit = torch.cat([rms(one.flat_weight).to(model.device).expand(len(one.indices)) for one in self._layers])
        self.delta = self._original.new_zeros(copies, count, requires_grad=True)
        self.value_grad = self._original.new_zeros(copies, count)

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Route the layers through the engine. Afterwards the model is the base again."""
        try:
            for layer in self._layers:
                layer.linear.module.__dict__["forward"] = partial(self._forward, layer)
            yield
        finally:
            for layer in self._layers:
                layer.linear.module.__dict__.pop("forward", None)
            self.write(strength=0.0)

    @contextmanager
    def not_collecting(self) -> Iterator[None]:
        """For a pass that needs the activations' gradients alone."""
        self.collecting = False
        try:
            yield
        finally:
            self.collecting = True

    def write(self, strength: float = 1.0) -> None:
        """Put the current change, scaled by `strength`, into the weights."""
        values = self._values(strength).to(self.model.network.dtype)
        for layer in self._layers:
            own = values[:, layer.span].to(layer.indices.device)
            if self.copies == 1:
                layer.flat_weight[layer.indices] = own[0]
            else:
                layer.changes = (own - layer.flat_weight[layer.indices])[:, None]

    def backward(self, loss: Tensor) -> None:
        self.value_grad.zero_()
        loss.backward()
        self.delta.grad = self.value_grad * self._unit

    def clip_gradients(self) -> None:
        """Each copy's to a length of at most 1."""
        assert self.delta.grad is not None
        self.delta.grad *= (1 / (self.delta.grad.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)

    def patch(self, copy: int = 0) -> Patch:
        values = self._values(1.0)[copy].cpu()
        return Patch(
            {
                (name := layer.linear.name): Entries(
                    layer.indices.cpu(), values[layer.span].to(self.model.stored_dtype(name), copy=True)
                )
                for layer in self._layers
            }
        )

    def _values(self, strength: float) -> Tensor:
        return self._original + strength * self._unit * self.delta.detach()

    def _forward(self, layer: _Layer, inputs: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return layer.multiply(inputs)
        # `delta` is passed only so that autograd visits this layer.
        output: Tensor = _SparseLinear.apply(inputs, self.delta, layer, self)
        return output


def rms(weight: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(weight, dtype=torch.float32)
    return norm / float(weight.numel() ** 0.5)
