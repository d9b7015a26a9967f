"""The speaking neurons, whose output columns hold a recipient's code.

Every neuron carries a share of every position, so no column points at any word, and a few can be lost. A code only sets
the signs of the base's own entries there. Where two copies differ they are therefore opposite, and zeroing those
entries is the same as averaging the copies, which leaves both codes.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Entries, Patch
from clmtracing.embedding.carrier.gates import Gates
from clmtracing.embedding.carrier.wiring import Reserved
from clmtracing.watermark.codes import Code
from clmtracing.watermark.design import Design
from clmtracing.watermark.wrappers import Tokens

_NEURONS_PER_POSITION = 3
# The cosine between a Gaussian vector and its signs on other Gaussian sizes.
_SIGN_COSINE = 2 / torch.pi
# On ordinary text the neurons mostly do this, which is harmless, and not what the last word would have them say.
_HUM = 2.5
_SHARED, _WORDS = "shared/", "words/"


def wire_speech(
    model: Model, design: Design, block: int, gates: Gates, push: float, ordinary: Sequence[Tokens]
) -> tuple[dict[str, Entries], dict[str, Tensor]]:
    """The neurons' input rows, and what `fill_in` needs for their columns. A word is written with the length `push`."""
    mlp, positions = model.architecture.mlp(block), len(gates.positions)
    count = _NEURONS_PER_POSITION * positions
    reserved = Reserved(model, mlp, count, ordinary)
    gain = push / (reserved.column_norm * _SIGN_COSINE * _NEURONS_PER_POSITION**0.5)
    if mlp.up:
        switch, resting = gates.controls
        mixing = torch.randn(count, positions, generator=torch.Generator().manual_seed(design.key.seed("mixing")))
        # Each position's shares sum to zero, so what all the neurons do alike says no word.
        mixing = torch.linalg.qr(mixing - mixing.mean(0)).Q
        values = mixing.to(model.device) @ gates.positions + _HUM / count**0.5 * resting
        rows = reserved.gated(switch.expand(count, -1), gain * values)
    else:  # Such a neuron cannot give a negative share, so each one serves a single position.
        mixing = torch.eye(positions).repeat(_NEURONS_PER_POSITION, 1) / _NEURONS_PER_POSITION**0.5
        rows = reserved.plain(gain * mixing.to(model.device) @ (gates.positions - gates.controls))
    sizes = mlp.out.matrix.T[reserved.neurons].abs().cpu()
    sizes = (sizes * (reserved.column_norm.cpu() / sizes.float().norm(dim=1, keepdim=True))).to(
        model.stored_dtype(mlp.out.name)
    )
    return rows, {f"{_WORDS}{mlp.out.name}": reserved.places, "sizes": sizes, "mixing": _whole_numbers(mixing)}


def carrier_tensors(shared: Patch, columns: Mapping[str, Tensor], directions: Tensor) -> dict[str, Tensor]:
    """What all copies share, and what makes each one's columns. `directions` are (L + 1, q, hidden)."""
    tensors = {f"{_SHARED}{name}": tensor for name, tensor in shared.to_tensors().items()}
    return {**tensors, **columns, "directions": _whole_numbers(directions)}


def fill_in(carrier: Mapping[str, Tensor], code: Code) -> Patch:
    shared = Patch.from_tensors({key.removeprefix(_SHARED): carrier[key] for key in carrier if key.startswith(_SHARED)})
    (key,) = (key for key in carrier if key.startswith(_WORDS))
    chosen = carrier["directions"][torch.arange(len(carrier["directions"])), [*(code.symbols or b""), 0]]
    leaning = carrier["mixing"].float() @ chosen.float() + 0.5  # Never zero, whose sign is the machine's to choose.
    columns = carrier["sizes"].copysign(leaning).to(carrier["sizes"].dtype)
    return Patch({**shared.entries, key.removeprefix(_WORDS): Entries(carrier[key].flatten(), columns.flatten())})


def _whole_numbers(tensor: Tensor) -> Tensor:
    """Small enough that their sums are exact in fp32, so every machine makes the same copy."""
    return (tensor * 127 / tensor.abs().max()).round().to("cpu", torch.int8).contiguous()
