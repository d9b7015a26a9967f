"""Packing sequences so that the model computes neither padding nor a shared prefix twice.

Sequences go into bins as prefix trees, and a mask lets each token see its own ancestors alone. Every token therefore
gets the hidden state that it would get in a sequence of its own.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import batched, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from clmtracing.checkpoints.loading import Model
from clmtracing.errors import ModelError
from clmtracing.watermark.wrappers import Tokens

# The bin width at which attention costs as much as all the rest of a small model.
_ATTENTION_PARITY = 650
_SEQUENCES_AT_ONCE, _WORTH_SHARING = 24, 8


@dataclass(frozen=True)
class Packed:
    tokens: Tensor  # (bins, width)
    positions: Tensor  # (bins, width)
    visible: Tensor  # (bins, width, width): may this token attend to that one?
    places: list[Tensor]  # for each sequence, where its tokens lie in the flattened bins

    def hidden(self, model: Model) -> Tensor:
        """The states that the output head reads, as (bins * width, hidden)."""
        dtype = model.network.dtype
        mask = torch.zeros(self.visible.shape, dtype=dtype).masked_fill_(~self.visible, torch.finfo(dtype).min)
        output = model.network.base_model(
            input_ids=self.tokens.to(model.device),
            position_ids=self.positions.to(model.device),
            attention_mask=mask[:, None].to(model.device),
            use_cache=False,
        )
        states: Tensor = output.last_hidden_state
        return states.flatten(0, 1)

    def input_of(self, model: Model, module: nn.Module) -> Tensor:
        """What reaches `module`, as (bins * width, features). Nothing above it is computed."""

        def stop(module: nn.Module, inputs: tuple[Tensor]) -> None:
            raise _Reached(inputs[0])

        try:
            with module.register_forward_pre_hook(stop):
                self.hidden(model)
        except _Reached as reached:
            states: Tensor = reached.args[0]
            return states.flatten(0, -2)
        raise ModelError(f"{model.checkpoint.source} is not supported: it skips its {type(module).__name__}.")


class _Reached(Exception):
    """Carries a module's input out of the forward pass."""


Layout = list[list[Tokens]]
"""Each bin's sequences."""


def pack(*groups: Sequence[Tokens], balanced: bool = False) -> Packed:
    """Each group gets bins of its own, and as many as any other, so that it can run through weights of its own.

    `balanced` also tries dealing out whole branches, which leaves less padding where sequences share little.
    """
    trees = [_tree(group) for group in groups]
    longest = max(len(sequence) for group in groups for sequence in group)
    options = [[_fill_bins(*tree, limit) for tree in trees] for limit in range(longest, longest + 257, 8)]
    for count in range(1, max(len(layout) for layout, _ in options[0]) + 1) if balanced else ():
        options.append([_deal_branches(*tree, count) for tree in trees])
    shapes = [(max(len(layout) for layout, _ in one), max(width for _, width in one), one) for one in options]
    bins, width, chosen = min(shapes, key=lambda one: one[0] * one[1] * (one[1] + _ATTENTION_PARITY))

    tokens = np.zeros((len(groups) * bins, width), dtype=np.int64)
    positions = np.zeros_like(tokens)
    visible = np.tile(np.eye(width, dtype=bool), (len(tokens), 1, 1))
    places = {}
    for number, (layout, _) in enumerate(chosen):
        for row, sequences in enumerate(layout, number * bins):
            path, used = np.zeros(0, dtype=np.int64), 0
            for sequence, kept in zip(*_tree(sequences), strict=True):
                path = np.concatenate([path[:kept], np.arange(used, used + len(sequence) - kept)])
                used += len(sequence) - kept
                tokens[row, path], positions[row, path] = sequence, np.arange(len(sequence))
                visible[row][np.ix_(path, path)] = np.tri(len(path), dtype=bool)
                places[number, sequence] = torch.from_numpy(path + row * width)
    return Packed(
        torch.from_numpy(tokens),
        torch.from_numpy(positions),
        torch.from_numpy(visible),
        [places[number, sequence] for number, group in enumerate(groups) for sequence in group],
    )


def _tree(sequences: Sequence[Tokens]) -> tuple[list[Tokens], list[int]]:
    """The distinct sequences in order, and how many tokens each shares with the one before."""
    ordered = sorted(set(sequences))
    return ordered, [0] + [_shared_length(*pair) for pair in pairwise(ordered)]


def _shared_length(first: Tokens, second: Tokens) -> int:
    return next((index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))


def _fill_bins(ordered: list[Tokens], shared: list[int], limit: int) -> tuple[Layout, int]:
    """With the width of the fullest bin."""
    layout: Layout = [[]]
    used = width = 0
    for sequence, kept in zip(ordered, shared, strict=True):
        used += len(sequence) - kept
        if used > limit:
            layout.append([])
            used = len(sequence)
        layout[-1].append(sequence)
        width = max(width, used)
    return layout, width


def _deal_branches(ordered: list[Tokens], shared: list[int], count: int) -> tuple[Layout, int]:
    """The largest branch first, each into the emptiest of `count` bins."""
    starts = [index for index, kept in enumerate(shared) if kept < _WORTH_SHARING]
    branches = [ordered[start:end] for start, end in pairwise([*starts, len(ordered)])]
    layout: Layout = [[] for _ in range(min(count, len(branches)))]
    for branch in sorted(branches, key=_size, reverse=True):
        min(layout, key=_size).extend(branch)
    return layout, max(map(_size, layout))


def _size(sequences: Sequence[Tokens]) -> int:
    ordered, shared = _tree(sequences)
    return sum(map(len, ordered)) - sum(shared)


@torch.no_grad()
def hidden_states(model: Model, sequences: Sequence[Tokens], at: nn.Module | None = None) -> list[Tensor]:
    """Each sequence's (tokens, features): the final states, or what reaches the module `at`."""
    states = []
    for some in batched(sequences, _SEQUENCES_AT_ONCE):
        packed = pack(some)
        hidden = packed.hidden(model) if at is None else packed.input_of(model, at)
        states += [hidden[places] for places in packed.places]
    return states


def channel_activity(model: Model, sequences: Sequence[Tokens], power: int) -> dict[str, Tensor]:
    """For each linear layer, each input's |value| ^ power, summed over the tokens."""
    activity: dict[str, Tensor] = {}

    def record(name: str, module: nn.Module, inputs: tuple[Tensor]) -> None:
        activity[name] = activity.get(name, 0) + inputs[0].flatten(0, -2).float().abs().pow(power).sum(0)

    with ExitStack() as hooks:
        for name, linear in model.architecture.linears.items():
            hooks.enter_context(linear.module.register_forward_pre_hook(partial(record, name)))
        for sequence in sequences:  # One at a time, so that no padding is counted.
            hidden_states(model, [sequence])
    return activity
