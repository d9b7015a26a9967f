"""Where a reserved neuron's pre-activation must be: well above zero where it fires, and far below it elsewhere."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from clmtracing.embedding.packing import Packed, pack
from clmtracing.watermark.wrappers import Tokens, Wrapper

ON, OFF = 16.0, -16.0
SILENT, IGNORED = -1, -2


class Row(NamedTuple):
    tokens: Tokens
    fires_at: int | None = None
    """Where the first neuron fires, each next one firing a token later. None in a row with no trigger."""


def trigger_end(wrap: Wrapper, trigger: str) -> int:
    """The place of the trigger's last token in the wrapped prompt."""
    prompt, longer = wrap(trigger), wrap(f"{trigger} x")
    return next((at for at, (a, b) in enumerate(zip(prompt, longer, strict=False)) if a != b), len(prompt)) - 1


def pack_labelled(rows: Sequence[Row], neurons: int, elsewhere: int) -> tuple[Packed, Tensor]:
    """With each token's label: the neuron that fires there, or SILENT, or `elsewhere` in a row with a trigger."""
    packed = pack([row.tokens for row in rows])
    labels = torch.full((packed.tokens.numel(),), IGNORED)
    for row, at in zip(rows, packed.places, strict=True):
        labels[at] = labels[at].clamp(min=SILENT if row.fires_at is None else elsewhere)
        if row.fires_at is not None:
            labels[at[row.fires_at :][:neurons]] = torch.arange(neurons)
    return packed, labels


def shortfall(values: Tensor, labels: Tensor, far_off: float) -> Tensor:
    """(tokens, neurons): how far each value is from its margin. `far_off` is the margin on a SILENT token."""
    labels = labels.to(values.device)[:, None]
    fires = labels == torch.arange(values.shape[1], device=values.device)
    short = torch.where(fires, ON - values, values - torch.where(labels == SILENT, far_off, OFF))
    return short.relu() * (labels != IGNORED)


def fragility(rows: Tensor, states: Tensor) -> Tensor:
    """The variance of a pre-activation under noise as large as the states. Keeping it low survives quantisation."""
    return rows.square().sum(1).mean() * states.detach().square().mean()
