"""Finding the parts of a decoder that the methods touch, whatever its family calls them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from clmtracing.checkpoints.folders import Checkpoint
from clmtracing.errors import ModelError


@dataclass(frozen=True)
class Linear:
    """A linear layer inside a block. `name` is its weight's name in the checkpoint."""

    name: str
    block: int
    role: str
    module: nn.Linear | Conv1D

    @property
    def transposed(self) -> bool:
        return isinstance(self.module, Conv1D)

    @property
    def matrix(self) -> Tensor:
        """The weight as (outputs, inputs), sharing its memory."""
        return self.module.weight.T if self.transposed else self.module.weight

    def flat_index(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        """Positions in the flattened stored weight."""
        width = self.module.weight.shape[1]
        return inputs * width + outputs if self.transposed else outputs * width + inputs

    def coordinates(self, flat_index: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `flat_index`."""
        width = self.module.weight.shape[1]
        major, minor = flat_index // width, flat_index % width
        return (minor, major) if self.transposed else (major, minor)


@dataclass(frozen=True)
class Mlp:
    """out(activation(gate(x)) * up(x)). An MLP without gating has no `up`."""

    gate: Linear
    up: Linear | None
    out: Linear


class Architecture:
    def __init__(self, network: Any, checkpoint: Checkpoint) -> None:
        self._network, self._checkpoint = network, checkpoint
        prefix = f"{network.base_model_prefix}."
        # Some checkpoints, such as GPT-2's, leave the prefix out.
        self.parameters: dict[str, Tensor] = {
            stored: parameter
            for name, parameter in network.named_parameters(remove_duplicate=False)
            for stored in (name, name.removeprefix(prefix))
            if stored in checkpoint.tensors
        }

    @cached_property
    def blocks(self) -> nn.ModuleList:
        stacks = [child for child in self._network.base_model.modules() if isinstance(child, nn.ModuleList)]
        if not stacks:
            raise self._unsupported("a stack of transformer blocks")
        return stacks[0]

    @cached_property
    def linears(self) -> dict[str, Linear]:
        names = {id(parameter): name for name, parameter in self.parameters.items()}
        found = [
            Linear(names[id(module.weight)], index, role, module)
            for index, block in enumerate(self.blocks)
            for role, module in block.named_modules()
            if isinstance(module, nn.Linear | Conv1D) and id(module.weight) in names
        ]
        if not found:
            raise self._unsupported("linear layers")
        return {linear.name: linear for linear in found}

    @cached_property
    def attentions(self) -> list[nn.Module]:
        found = [child for block in self.blocks for child in block.children() if "Attention" in type(child).__name__]
        if not found:
            raise self._unsupported("attention modules")
        return found

    def mlp(self, block: int) -> Mlp:
        parts = [part for part in self.linears.values() if part.block == block and part.role.startswith("mlp.")]
        by_role = {part.role: part for part in parts}
        if set(by_role) == {"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"}:
            return Mlp(by_role["mlp.gate_proj"], by_role["mlp.up_proj"], by_role["mlp.down_proj"])
        if len(parts) == 2 and parts[0].matrix.shape == parts[1].matrix.T.shape:
            return Mlp(parts[0], None, parts[1])
        raise self._unsupported("a plain or gated MLP, which `carrier` needs")

    @cached_property
    def final_norm(self) -> nn.Module:
        norms = [child for child in self._network.base_model.children() if "Norm" in type(child).__name__]
        if not norms:
            raise self._unsupported("a final norm, which `carrier` needs")
        norm: nn.Module = norms[-1]
        return norm

    def _unsupported(self, lacking: str) -> ModelError:
        return ModelError(f"{self._checkpoint.source} is not supported: it does not have {lacking}.")
