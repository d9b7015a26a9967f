"""Spreading a model that is too large for one GPU over several, with `accelerate`."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import nn

# Scoring and training need this much memory, over that of the weights.
_HEADROOM = 1.5


def gpus_for(weight_bytes: int) -> dict[int, int]:
    """The fewest GPUs that have room, or else all of them, with the bytes that each has free."""
    rooms: dict[int, int] = {}
    for index in range(torch.cuda.device_count()):
        if sum(rooms.values()) < _HEADROOM * weight_bytes:
            rooms[index] = torch.cuda.mem_get_info(index)[0]
    return rooms


def device_map(network: nn.Module, blocks: nn.ModuleList, rooms: Mapping[int, int]) -> dict[str, int]:
    """Blocks are shared out by room. All else stays on the first GPU, where the losses and the carrier are computed."""
    names, devices = {module: name for name, module in network.named_modules()}, list(rooms)
    stack = names[blocks]
    places = {
        name: devices[0]
        for name in filter(None, names.values())
        if not (f"{name}.".startswith(f"{stack}.") or stack.startswith(f"{name}."))
    }
    limits = [_size(network) * room / sum(rooms.values()) for room in accumulate(rooms.values())]
    used = _size(network) - _size(blocks)
    for block in blocks:
        places[names[block]] = devices[sum(used + _size(block) / 2 > limit for limit in limits[:-1])]
        used += _size(block)
    return places


def spread(network: Any, blocks: nn.ModuleList, rooms: Mapping[int, int]) -> None:
    from accelerate import dispatch_model

    dispatch_model(network, device_map(network, blocks, rooms))


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
