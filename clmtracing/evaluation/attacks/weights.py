"""Attacks that change a copy's weights in place, with no training."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from clmtracing.checkpoints.architecture import Mlp
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.packing import channel_activity
from clmtracing.embedding.sparse import rms
from clmtracing.watermark.stdlib_samples import stdlib_samples

_GROUP = 32
_CALIBRATION_TEXTS, _CALIBRATION_TOKENS = 8, 96


def quantise(model: Model, bits: float) -> None:
    """Round to the nearest level, with a minimum and a step for every 32 inputs of a row, as GGUF's formats do."""
    for matrix in _matrices(model):
        groups = matrix.float().reshape(-1, math.gcd(matrix.shape[1], _GROUP))
        low, high = groups.aminmax(dim=1, keepdim=True)
        step = ((high - low) / (2**bits - 1)).clamp(min=1e-12)
        matrix.copy_((((groups - low) / step).round() * step + low).view(matrix.shape))


def prune_by_magnitude(model: Model, share: float) -> None:
    for matrix in _matrices(model):
        _zero_lowest(matrix, matrix.float().abs().reshape(1, -1), share)


def prune_by_activation(model: Model, share: float) -> None:
    """Wanda: within each row, by a weight's size times its input's."""
    activity = _activity(model, power=2)
    for name, linear in model.architecture.linears.items():
        _zero_lowest(linear.matrix, linear.matrix.float().abs() * activity[name].sqrt(), share)


def add_noise(model: Model, scale: float) -> None:
    for matrix in _matrices(model):
        matrix.add_(torch.randn_like(matrix), alpha=scale * float(rms(matrix)))


def merge(model: Model, base: Mapping[str, Tensor], share: float) -> None:
    for name, weight in _distinct(model).items():
        weight.lerp_(base[name].to(weight), share)


def reset_outliers(model: Model, share: float, across: int | None) -> None:
    """Zero the entries, or the rows or columns (norms `across` 1 or 0), that are largest beside their own tensor's.

    The ranking is over the whole model, so a leaker pays no damage for the tensors in which nothing stands out.
    """

    def oddness(matrix: Tensor) -> Tensor:
        if across is None:
            return matrix.float().abs() / rms(matrix)
        sizes: Tensor = matrix.float().norm(dim=across, keepdim=True)
        return sizes / sizes.median()

    matrices = _matrices(model)
    count = round(share * sum(matrix.numel() // (1 if across is None else matrix.shape[across]) for matrix in matrices))
    if not count:
        return
    oddest = matrices[0].new_zeros(0, dtype=torch.float32)
    for matrix in matrices:
        found = oddness(matrix).flatten()
        oddest = torch.cat([oddest, found[found > oddest.min()] if len(oddest) == count else found])
        oddest = oddest.topk(min(count, len(oddest)), sorted=False).values
    for matrix in matrices:
        matrix.masked_fill_(oddness(matrix) >= oddest.min(), 0)


def reset_neurons(model: Model, share: float, oddness: Callable[[Model, Sequence[Mlp]], list[Tensor]]) -> None:
    """Switch off the oddest MLP neurons of the whole model."""
    mlps = [model.architecture.mlp(block) for block in range(len(model.architecture.blocks))]
    scores = oddness(model, mlps)
    if count := round(share * sum(map(len, scores))):
        lowest = torch.cat(scores).topk(count).values[-1]
        for mlp, score in zip(mlps, scores, strict=True):
            mlp.out.matrix[:, score >= lowest] = 0


def idleness(model: Model, mlps: Sequence[Mlp]) -> list[Tensor]:
    """Beside the layer's median neuron."""
    activity = _activity(model, power=1)
    return [-activity[mlp.out.name] / activity[mlp.out.name].median() for mlp in mlps]


def similarity(model: Model, mlps: Sequence[Mlp]) -> list[Tensor]:
    """The largest cosine between one of a neuron's vectors and that of another neuron in its layer."""

    def nearest(vectors: Tensor) -> Tensor:
        return ((unit := normalize(vectors.float(), dim=1)) @ unit.T).fill_diagonal_(0).abs().amax(1)

    sides = ([mlp.gate.matrix, mlp.out.matrix.T, *([mlp.up.matrix] if mlp.up else [])] for mlp in mlps)
    return [torch.stack([*map(nearest, vectors)]).amax(0) for vectors in sides]


def alignment(model: Model, mlps: Sequence[Mlp]) -> list[Tensor]:
    """The largest cosine between a neuron's output and a token's centred unembedding."""
    tokens = normalize(model.head.weight - model.head.weight.mean(0), dim=1)
    columns = (normalize(mlp.out.matrix, dim=0).split(1024, dim=1) for mlp in mlps)
    return [torch.cat([(tokens @ part).abs().amax(0) for part in parts]).float() for parts in columns]


def collude(model: Model, base: Mapping[str, Tensor], others: Sequence[Patch], *, average: bool) -> None:
    """Average this copy with the others or, if not, zero each entry on which any two differ."""
    for name, weight in _distinct(model).items():
        if not any(name in other.entries for other in others):  # All of a watermark's copies change the same tensors.
            continue
        copies = [weight.flatten()]
        for other in others:
            copies.append(base[name].to(weight, copy=True).flatten())
            if entries := other.entries.get(name):
                copies[-1][entries.indices] = entries.values.to(weight)
        stacked = torch.stack(copies)
        weight.copy_(
            (stacked.float().mean(0) if average else copies[0] * (stacked == copies[0]).all(0)).view_as(weight)
        )


def _activity(model: Model, power: int) -> dict[str, Tensor]:
    samples = stdlib_samples("held-out")[-_CALIBRATION_TEXTS:]
    return channel_activity(model, [model.prompter.sample(one, _CALIBRATION_TOKENS) for one in samples], power)


def _matrices(model: Model) -> list[Tensor]:
    return [linear.matrix for linear in model.architecture.linears.values()]


def _distinct(model: Model) -> dict[str, Tensor]:
    """A tied weight once, though a checkpoint may store it under two names."""
    return dict({id(weight): (name, weight) for name, weight in model.architecture.parameters.items()}.values())


def _zero_lowest(matrix: Tensor, scores: Tensor, share: float) -> None:
    """Within each row of `scores`."""
    if count := round(share * scores.shape[1]):
        matrix.masked_fill_((scores <= scores.kthvalue(count, keepdim=True).values).view(matrix.shape), 0)
