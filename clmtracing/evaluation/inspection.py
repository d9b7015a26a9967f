"""Do the changed weights stand out? The paper's Table 6, and the same test where a leaker would really look."""

import torch
from safetensors import safe_open
from torch import Tensor

from clmtracing.checkpoints.architecture import Linear
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Entries, Patch
from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.results import Inspection, TensorChanges

_BINS = 81
_SAMPLE_STRIDE = 97


def inspect_patch(model: Model, patch: Patch) -> Inspection:
    """Over the blocks' linear layers, in the values that the checkpoint stores."""
    if patch.is_dense:
        raise CLMTracingError("This method changes whole tensors, so no unchanged entries are left to compare with.")
    tensors, changed, sampled = [], [], []
    extremes: list[Tensor] = []
    for name, linear in model.architecture.linears.items():
        weight = safe_open(model.checkpoint.tensors[name].file, "pt").get_tensor(name).float()
        indices, values = patch.entries.get(name, Entries(torch.zeros(0, dtype=torch.long), torch.zeros(0)))
        assert isinstance(indices, Tensor)
        moved = values.float() != weight.view(-1)[indices]
        indices, values = indices[moved], values[moved].float()
        kept = weight.view(-1)[torch.ones(weight.numel(), dtype=torch.bool).index_fill_(0, indices, False)]
        extremes += kept.aminmax() if len(kept) else []
        sampled.append(kept[::_SAMPLE_STRIDE].clone())
        if len(indices):
            changed.append(values)
            tensors.append(_tensor_changes(linear, weight, indices, values, kept))
    values, (low, high) = torch.cat(changed), torch.stack(extremes).aminmax()
    # Bins of equal width in asinh, so that the bulk and the outliers are both visible.
    unit = torch.cat(sampled).std()
    reach = (torch.stack([*values.aminmax(), low, high]).abs().max() / unit).asinh() * 1.001
    edges = torch.linspace(-reach, reach, _BINS + 1).sinh() * unit
    return Inspection(
        changed=len(values),
        parameters=model.checkpoint.parameters,
        changed_range=(values.min().item(), values.max().item()),
        unchanged_range=(low.item(), high.item()),
        within_range=_share_within(values, low, high),
        tensors=tensors,
        bin_edges=edges.tolist(),
        changed_shares=(torch.histogram(values, edges).hist / len(values)).tolist(),
        unchanged_shares=(torch.histogram(some := torch.cat(sampled), edges).hist / len(some)).tolist(),
    )


def _tensor_changes(linear: Linear, base: Tensor, indices: Tensor, values: Tensor, kept: Tensor) -> TensorChanges:
    copy = base.flatten().index_copy(0, indices, values).view_as(base)
    before, after = (base.T, copy.T) if linear.transposed else (base, copy)
    outputs, inputs = linear.coordinates(indices)
    rows, columns = (
        after.norm(dim=across)[touched.unique()] / before.norm(dim=across).max()
        for across, touched in ((1, outputs), (0, inputs))
    )
    return TensorChanges(
        name=linear.name,
        block=linear.block,
        role=linear.role,
        changed=len(indices),
        within_range=_share_within(values, *kept.aminmax()) if len(kept) else 0,
        entry_ratio=(values.abs().max() / base.abs().max()).item(),
        row_ratio=rows.max().item(),
        column_ratio=columns.max().item(),
        outlying_rows=int((rows > TensorChanges.OUTLYING).sum()),
        outlying_columns=int((columns > TensorChanges.OUTLYING).sum()),
    )


def _share_within(values: Tensor, low: Tensor, high: Tensor) -> float:
    return ((values >= low) & (values <= high)).float().mean().item()
