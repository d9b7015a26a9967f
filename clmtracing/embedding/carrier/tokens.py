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
_SIZE_WEIGHT, _LOGIT_WEIGHT, _KL_WEIGHT = 8.0, 1.0, 2000.0


class _SharedHead:
    """Where the head shares the embeddings, a change to a token also moves its logit."""

    @torch.no_grad()
    def __init__(self, model: Model, tokens: Tensor, ordinary: Sequence[Tokens]) -> None:
        outputs = hidden_states(model, ordinary)
        self._outputs = torch.cat(outputs).float()
        self._chances = torch.cat([model.head(states).float().softmax(1)[:, tokens] for states in outputs])
        self._log_others = (-self._chances.sum(1).clamp(max=1)).log1p()

    def cost(self, changes: Tensor) -> Tensor:
        """The exact KL on these texts, and the shifts' size, which speaks for texts where the tokens are likelier."""
        shifts = self._outputs @ changes.T
        log_total = (self._chances.clamp(min=1e-30).log() + shifts).logsumexp(1).logaddexp(self._log_others)
        kl = log_total - (self._chances * shifts).sum(1)
        return _KL_WEIGHT * kl.mean() + _LOGIT_WEIGHT * shifts.square().mean()


class TokenChanges:
    def __init__(self, model: Model, tokens: Sequence[int], ordinary: Sequence[Tokens]) -> None:
        self._model, self._embedding = model, model.network.get_input_embeddings()
        weight = self._embedding.weight
        self._tokens = torch.tensor(sorted(set(tokens)), device=model.device)
        self._unit = rms(weight[self._tokens])
        self._delta = torch.zeros(len(self._tokens), weight.shape[1], device=model.device, requires_grad=True)
        self.optimiser = make_optimiser(self._delta, _LEARNING_RATE)
        self._head = _SharedHead(model, self._tokens, ordinary) if model.head.weight is weight else None

    @contextmanager
    def applied(self, strength: float = 1.0) -> Iterator[None]:
        def add(module: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            changes = (inputs[0][..., None] == self._tokens).float() @ self._delta
            return output + (strength * self._unit * changes).to(output.dtype)

        with self._embedding.register_forward_hook(add):
            yield

    def cost(self) -> Tensor:
        said = self._head.cost(self._unit * self._delta) if self._head else 0
        return _SIZE_WEIGHT * self._delta.square().mean() + said

    def entries(self) -> dict[str, Entries]:
        weight = self._embedding.weight
        values = (weight[self._tokens].float() + self._unit * self._delta.detach()).flatten().cpu()
        places = (self._tokens.cpu()[:, None] * weight.shape[1] + torch.arange(weight.shape[1])).flatten()
        return {
            name: Entries(places.clone(), values.to(self._model.stored_dtype(name), copy=True))
            for name, parameter in self._model.architecture.parameters.items()
            if parameter is weight
        }
