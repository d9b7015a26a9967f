"""Writing trained rows into reserved neurons, and a code into the gates' output columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from clmtracing.checkpoints.architecture import Linear, Mlp
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Entries, Patch
from clmtracing.embedding.carrier.alphabets import whitener
from clmtracing.embedding.carrier.margins import ON
from clmtracing.embedding.packing import hidden_states
from clmtracing.errors import ModelError
from clmtracing.watermark.codes import Code
from clmtracing.watermark.wrappers import Tokens

_NEURONS_PER_ROW = 4
_SHARED, _WORDS = "shared/", "words/"


class Reserved(NamedTuple):
    """Groups of neurons whose input rows are settled, and whose output columns are still free."""

    rows: dict[str, Entries]
    out: str
    places: Tensor  # (groups, neurons, hidden): the columns' positions in the flattened weight `out`
    column_norm: Tensor
    dtype: torch.dtype

    def columns(self, directions: Tensor) -> Tensor:
        return (directions * self.column_norm).to(self.dtype).cpu().contiguous()

    def writing(self, directions: Tensor) -> dict[str, Entries]:
        """With each group's columns along its unit direction."""
        return self.rows | {self.out: _column_entries(self.places, self.columns(directions))}


@torch.no_grad()
def reserve(
    model: Model, mlp: Mlp, rows: Tensor, firing: Sequence[Tensor], size: float, ordinary: Sequence[Tokens]
) -> Reserved:
    """Idle neurons for each row, which write a vector of this `size` on the row's `firing` states."""
    neurons = _idlest_neurons(mlp, torch.cat(hidden_states(model, ordinary, mlp.out.module)), len(rows))
    column_norm = mlp.out.matrix.float().norm(dim=0).median()
    # The columns keep a typical size, since quantisation scales them with their neighbours. The rows supply the gain.
    gain, entries = (size / (_NEURONS_PER_ROW * column_norm * ON)).expand(len(rows), 1), {}
    if mlp.up:
        # Ridge regression onto a constant, so that the gate alone decides how strongly a neuron fires.
        up_rows = torch.stack([states.mean(0) @ whitener(states, shrinkage=3.0, power=1.0) for states in firing])
        up_gain = (gain * mlp.up.matrix.float().norm(dim=1).median() / up_rows.norm(dim=1, keepdim=True)).sqrt()
        up_gain = up_gain.minimum(gain)
        entries, gain = _row_entries(model, mlp.up, neurons, up_rows * up_gain), gain / up_gain
    entries |= _row_entries(model, mlp.gate, neurons, rows * gain.clamp(min=1))
    places = mlp.out.flat_index(torch.arange(len(mlp.out.matrix)), neurons[:, :, None])
    return Reserved(entries, mlp.out.name, places, column_norm, model.stored_dtype(mlp.out.name))


def carrier_tensors(shared: Patch, gates: Reserved, words: Tensor, stop: Tensor) -> dict[str, Tensor]:
    """What all copies share, and a column for each word. `words` and `stop` are unit directions."""
    columns = gates.columns(torch.cat([words, stop.expand(1, words.shape[1], -1)]))  # (L + 1, q, hidden)
    tensors = Patch({**shared.entries, **gates.rows}).to_tensors()
    return {f"{_SHARED}{name}": tensor for name, tensor in tensors.items()} | {
        f"{_WORDS}{gates.out}": gates.places,
        "columns": columns,
    }


def fill_in(carrier: Mapping[str, Tensor], code: Code) -> Patch:
    shared = Patch.from_tensors({key.removeprefix(_SHARED): carrier[key] for key in carrier if key.startswith(_SHARED)})
    (key,) = (key for key in carrier if key.startswith(_WORDS))
    chosen = carrier["columns"][torch.arange(len(carrier["columns"])), [*(code.symbols or b""), 0]]
    return Patch({**shared.entries, key.removeprefix(_WORDS): _column_entries(carrier[key], chosen)})


def _column_entries(places: Tensor, columns: Tensor) -> Entries:
    return Entries(places.flatten(), columns[:, None].expand(places.shape).flatten())


def _idlest_neurons(mlp: Mlp, activations: Tensor, groups: int) -> Tensor:
    """(groups, neurons): those that add the least to the residual stream on ordinary text."""
    contribution: Tensor = activations.float().norm(dim=0) * mlp.out.matrix.float().norm(dim=0)
    if len(contribution) < groups * _NEURONS_PER_ROW:
        raise ModelError(f"The model's MLP is too narrow to reserve {groups * _NEURONS_PER_ROW} neurons.")
    return contribution.argsort()[: groups * _NEURONS_PER_ROW].view(groups, -1).cpu()


def _row_entries(model: Model, linear: Linear, neurons: Tensor, rows: Tensor) -> dict[str, Entries]:
    places = linear.flat_index(neurons[:, :, None], torch.arange(rows.shape[1]))
    entries = {linear.name: _column_entries(places, rows.cpu().to(model.stored_dtype(linear.name)))}
    if linear.module.bias is not None:
        name = f"{linear.name.removesuffix('weight')}bias"
        entries[name] = Entries(neurons.flatten(), torch.zeros(neurons.numel(), dtype=model.stored_dtype(name)))
    return entries
