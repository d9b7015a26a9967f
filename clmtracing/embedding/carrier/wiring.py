"""Writing trained gates into reserved neurons, and a code into those neurons' output columns."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize

from clmtracing.checkpoints.architecture import Linear, Mlp
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Entries, Patch
from clmtracing.embedding.carrier.alphabets import whitener
from clmtracing.embedding.carrier.gates import ON, GateTraining
from clmtracing.embedding.packing import hidden_states
from clmtracing.errors import ModelError
from clmtracing.watermark.codes import Code
from clmtracing.watermark.design import Design

_NEURONS_PER_GATE = 4
# How many times larger than the whole final residual stream a word is written.
_PUSH = 16.0
_SHARED, _WORDS = "shared/", "words/"


def carrier_block(model: Model) -> int:
    """Early enough that the last word is still plain to read, and late enough that a trigger can be recognised."""
    depth = len(model.architecture.blocks)
    return min(depth - 1, max(2, depth // 9))


@torch.no_grad()
def wire(
    model: Model, design: Design, sparse: Patch, gates: GateTraining, words: Tensor, stop: Tensor
) -> dict[str, Tensor]:
    """The carrier: what all copies share, and a column for each word. `words` and `stop` are unit directions."""
    mlp = model.architecture.mlp(carrier_block(model))
    ordinary = [model.prompter.sample(sample, design.settings.sample_tokens) for sample in design.samples[:48]]
    neurons = _idlest_neurons(mlp, torch.cat(hidden_states(model, ordinary, mlp.out.module)), len(words) + 1)
    residual = torch.cat(hidden_states(model, ordinary[:8], model.architecture.final_norm)).float().norm(dim=1).median()
    column_norm = mlp.out.matrix.float().norm(dim=0).median()

    # The columns keep a typical size, since quantisation scales them with their neighbours. The rows supply the gain.
    gain = (_PUSH * residual / (_NEURONS_PER_GATE * column_norm * ON)).expand(len(neurons), 1)
    entries = dict(sparse.entries)
    if mlp.up:
        with sparse.applied_to(model.architecture.parameters):
            states = gates.firing_states()
        # Ridge regression onto a constant, so that the gate alone decides how strongly a neuron fires.
        firing = states.mean(0)
        up_rows = (
            normalize(firing @ whitener(states.flatten(0, 1), shrinkage=3.0, power=1.0), dim=1)
            * mlp.up.matrix.float().norm(dim=1).median()
        )
        needed = gain / (up_rows * firing).sum(1, keepdim=True)
        gain = needed.sqrt().clamp(min=1)
        entries |= _row_entries(model, mlp.up, neurons, up_rows * needed / gain)
    entries |= _row_entries(model, mlp.gate, neurons, gates.rows * gain.clamp(min=1))

    dtype = model.stored_dtype(mlp.out.name)
    columns = torch.cat([words, stop.expand(1, words.shape[1], -1)]) * column_norm  # (L + 1, q, hidden)
    places = mlp.out.flat_index(torch.arange(len(mlp.out.matrix)), neurons[:, :, None])  # (L + 1, neurons, hidden)
    tensors = {f"{_SHARED}{name}": tensor for name, tensor in Patch(entries).to_tensors().items()}
    return tensors | {f"{_WORDS}{mlp.out.name}": places, "columns": columns.to(dtype).cpu().contiguous()}


def fill_in(carrier: Mapping[str, Tensor], code: Code) -> Patch:
    shared = Patch.from_tensors({key.removeprefix(_SHARED): carrier[key] for key in carrier if key.startswith(_SHARED)})
    (key,) = (key for key in carrier if key.startswith(_WORDS))
    places, columns = carrier[key], carrier["columns"]
    chosen = columns[torch.arange(len(columns)), [*(code.symbols or b""), 0]]
    own = Entries(places.flatten(), chosen[:, None].expand(places.shape).flatten())
    return Patch({**shared.entries, key.removeprefix(_WORDS): own})


def _idlest_neurons(mlp: Mlp, activations: Tensor, gates: int) -> Tensor:
    """(gates, neurons): those that add the least to the residual stream on ordinary text."""
    contribution: Tensor = activations.float().norm(dim=0) * mlp.out.matrix.float().norm(dim=0)
    if len(contribution) < gates * _NEURONS_PER_GATE:
        raise ModelError(f"The model's MLP is too narrow to reserve {gates * _NEURONS_PER_GATE} neurons.")
    return contribution.argsort()[: gates * _NEURONS_PER_GATE].view(gates, -1).cpu()


def _row_entries(model: Model, linear: Linear, neurons: Tensor, rows: Tensor) -> dict[str, Entries]:
    places = linear.flat_index(neurons[:, :, None], torch.arange(rows.shape[1]))
    values = rows.cpu()[:, None].expand(places.shape).to(model.stored_dtype(linear.name))
    entries = {linear.name: Entries(places.flatten(), values.flatten())}
    if linear.module.bias is not None:
        name = f"{linear.name.removesuffix('weight')}bias"
        entries[name] = Entries(neurons.flatten(), torch.zeros(neurons.numel(), dtype=model.stored_dtype(name)))
    return entries
