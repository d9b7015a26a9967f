"""A detector's pre-activation must be well above zero on its trigger's last token, and far below it elsewhere."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from clmtracing.embedding.packing import Packed, pack
from clmtracing.watermark.wrappers import Tokens, Wrapper

ON, OFF = 16.0, -24.0
SILENT, IGNORED = -1, -2


class Row(NamedTuple):
    tokens: Tokens
    fires_at: int | None = None
    detector: int = 0


def trigger_end(wrap: Wrapper, trigger: str) -> int:
    """The place of the trigger's last token in the wrapped prompt."""
    prompt, longer = wrap(trigger), wrap(f"{trigger} x")
    return next((at for at, (a, b) in enumerate(zip(prompt, longer, strict=False)) if a != b), len(prompt)) - 1


def pack_labelled(rows: Sequence[Row]) -> tuple[Packed, Tensor]:
    """With each token's label: the detector that fires there, or SILENT, or IGNORED for padding."""
    packed = pack([row.tokens for row in rows])
    labels = torch.full((packed.tokens.numel(),), IGNORED)
    labels[torch.cat(packed.places)] = SILENT
    for row, at in zip(rows, packed.places, strict=True):
        if row.fires_at is not None:
            labels[at[row.fires_at]] = row.detector
    return packed, labels


def shortfall(values: Tensor, labels: Tensor) -> Tensor:
    """(tokens, detectors): how far each value is from its margin."""
    labels = labels.to(values.device)[:, None]
    fires = labels == torch.arange(values.shape[1], device=values.device)
    return torch.where(fires, ON - values, values - OFF).relu() * (labels != IGNORED)


def fragility(rows: Tensor, states: Tensor) -> Tensor:
    """The variance of a pre-activation under noise as large as the states. Keeping it low survives quantisation."""
    return rows.square().sum(1).mean() * states.detach().square().mean()
