"""Small changes to the embeddings of the few tokens that end the triggers.

A sparse entry acts on every token, so it can only be small. These act on a few rare ones, and let a detector tell one
word from another at a distance.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Entries
from clmtracing.embedding.packing import hidden_states
from clmtracing.embedding.sparse import rms
from clmtracing.embedding.training import make_optimiser
from clmtracing.watermark.wrappers import Tokens

_LEARNING_RATE = 0.08
_SIZE_WEIGHT, _LOGIT_WEIGHT = 8.0, 2.0


class TokenChanges:
    def __init__(self, model: Model, tokens: Sequence[int], ordinary: Sequence[Tokens]) -> None:
        self._model, self._embedding = model, model.network.get_input_embeddings()
        weight = self._embedding.weight
        self._tokens = torch.tensor(sorted(set(tokens)), device=model.device)
        self._unit = rms(weight[self._tokens])
        self._delta = torch.zeros(len(self._tokens), weight.shape[1], device=model.device, requires_grad=True)
        self.optimiser = make_optimiser(self._delta, _LEARNING_RATE)
        # Where the head shares the embeddings, a change also moves the token's logit, by its product with these.
        self._outputs = torch.cat(hidden_states(model, ordinary)).float() if model.head.weight is weight else None

    @contextmanager
    def applied(self, strength: float = 1.0) -> Iterator[None]:
        def add(module: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            changes = (inputs[0][..., None] == self._tokens).float() @ self._delta
            return output + (strength * self._unit * changes).to(output.dtype)

        with self._embedding.register_forward_hook(add):
            yield

    def cost(self) -> Tensor:
        moved = 0 if self._outputs is None else (self._outputs @ self._delta.T * self._unit).square().mean()
        return _SIZE_WEIGHT * self._delta.square().mean() + _LOGIT_WEIGHT * moved

    def entries(self) -> dict[str, Entries]:
        weight = self._embedding.weight
        values = (weight[self._tokens].float() + self._unit * self._delta.detach()).flatten().cpu()
        places = (self._tokens.cpu()[:, None] * weight.shape[1] + torch.arange(weight.shape[1])).flatten()
        return {
            name: Entries(places.clone(), values.to(self._model.stored_dtype(name), copy=True))
            for name, parameter in self._model.architecture.parameters.items()
            if parameter is weight
        }
