"""Writing fitted rows into an MLP's idlest neurons."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import silu

from clmtracing.checkpoints.architecture import Linear, Mlp
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Entries
from clmtracing.embedding.packing import hidden_states
from clmtracing.errors import ModelError
from clmtracing.watermark.wrappers import Tokens

# The gate's pre-activation where a neuron fires, from the sharpest to the softest that is safe.
_SHARPNESS = [24 * 0.97**step for step in range(70)]


class Reserved:
    """Neurons of one MLP, given up to the carrier."""

    @torch.no_grad()
    def __init__(self, model: Model, mlp: Mlp, count: int, ordinary: Sequence[Tokens]) -> None:
        self._model, self.mlp = model, mlp
        self.inputs = torch.cat(hidden_states(model, ordinary, mlp.gate.module)).float()
        activations = torch.cat(hidden_states(model, ordinary, mlp.out.module)).float()
        if activations.shape[1] < count:
            raise ModelError(f"The model's MLP is too narrow to reserve {count} neurons: shorten the code.")
        norms = mlp.out.matrix.float().norm(dim=0)
        self.neurons = (activations.norm(dim=0) * norms).argsort()[:count].cpu()
        # Columns keep a typical size, since quantisation scales them with their neighbours. The rows supply the gain.
        self.column_norm = norms.median()
        self._activity = activations.abs().mean(0).median()

    @property
    def places(self) -> Tensor:
        """(neurons, hidden): the output columns' positions in the flattened weight."""
        return self.mlp.out.flat_index(torch.arange(len(self.mlp.out.matrix)), self.neurons[:, None])

    def plain(self, rows: Tensor) -> dict[str, Entries]:
        """For an MLP without gating: a neuron gives its row's value where that is positive."""
        return self._entries(self.mlp.gate, rows)

    def gated(self, switches: Tensor, values: Tensor) -> dict[str, Entries]:
        """A neuron gives its row of `values` where its switch is 1, and next to nothing where that is negative.

        A dead neuron is the first to be pruned. So each switch is made just so soft that the activation's tail leaves
        the neuron as active on ordinary text as its neighbours are.
        """
        assert self.mlp.up
        switched, valued = self.inputs @ switches.T, (self.inputs @ values.T).abs()
        scales = torch.tensor(_SHARPNESS, device=switches.device)
        activity = torch.stack([(silu(scale * switched).abs() * valued).mean(0) / silu(scale) for scale in scales])
        # Neurons that share a switch must stay in step.
        activity = activity @ (alike := (switches[:, None] == switches).all(2).float()) / alike.sum(0)
        scale = scales[(activity.cummax(0).values < self._activity).sum(0).clamp(max=len(scales) - 1)][:, None]
        return self._entries(self.mlp.gate, switches * scale) | self._entries(self.mlp.up, values / silu(scale))

    def _entries(self, linear: Linear, rows: Tensor) -> dict[str, Entries]:
        places, dtype = linear.flat_index(self.neurons[:, None], torch.arange(rows.shape[1])), self._model.stored_dtype
        entries = {linear.name: Entries(places.flatten(), rows.detach().cpu().to(dtype(linear.name)).flatten())}
        if linear.module.bias is not None:
            name = f"{linear.name.removesuffix('weight')}bias"
            entries[name] = Entries(self.neurons.clone(), torch.zeros(len(self.neurons), dtype=dtype(name)))
        return entries
