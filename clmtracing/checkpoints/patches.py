"""Patches: tensor names, indices and final values in the checkpoint's dtype."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from clmtracing.errors import CLMTracingError

STORED_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
WHOLE = slice(None)
"""In place of indices, where a baseline has trained every entry of a tensor."""


class Entries(NamedTuple):
    indices: Tensor | slice  # (n,) positions in the flattened tensor, or WHOLE
    values: Tensor  # (n,)

    def fits(self, size: int) -> bool:
        if isinstance(self.indices, slice):
            return len(self.values) == size
        return bool(((self.indices >= 0) & (self.indices < size)).all())


@dataclass(frozen=True)
class Patch:
    entries: Mapping[str, Entries]

    def __len__(self) -> int:
        return sum(len(entries.values) for entries in self.entries.values())

    @property
    def is_dense(self) -> bool:
        return any(isinstance(entries.indices, slice) for entries in self.entries.values())

    def to_tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for name, (indices, values) in self.entries.items():
            if isinstance(indices, slice):
                tensors[f"{name}.whole"] = values.contiguous()
                continue
            fits = not len(indices) or int(indices.max()) < 2**31
            tensors[f"{name}.indices"] = indices.to(torch.int32 if fits else torch.int64).contiguous()
            tensors[f"{name}.values"] = values.contiguous()
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        entries = {}
        for name in sorted({key.rpartition(".")[0] for key in tensors}):
            if f"{name}.whole" in tensors:
                entries[name] = Entries(WHOLE, tensors[f"{name}.whole"].flatten())
                continue
            indices, values = tensors.get(f"{name}.indices"), tensors.get(f"{name}.values")
            if indices is None or values is None or indices.is_floating_point() or indices.shape != values.shape:
                raise CLMTracingError(f"This is not a patch: {name} has no matching indices and values.")
            entries[name] = Entries(indices.long().flatten(), values.flatten())
        return cls(entries)

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(self.to_tensors())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_tensors(load_tensors(data))

    @contextmanager
    def applied_to(self, parameters: Mapping[str, Tensor], strength: float = 1.0) -> Iterator[None]:
        """Write the patch, or that share of its change, into live weights, and take it out again afterwards."""
        originals = Patch(
            {name: Entries(at, parameters[name].view(-1)[at].clone()) for name, (at, _) in self.entries.items()}
        )
        try:
            self.write(parameters, strength)
            yield
        finally:
            originals.write(parameters)

    def write(self, parameters: Mapping[str, Tensor], strength: float = 1.0) -> None:
        # A tied weight that is stored under two names is still written once.
        for name in {id(parameters[name]): name for name in self.entries}.values():
            (indices, values), weight = self.entries[name], parameters[name].detach().view(-1)
            weight[indices] = values.to(weight) if strength == 1 else weight[indices].lerp(values.to(weight), strength)


def load_tensors(data: bytes) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(data)
    except SafetensorError as error:
        raise CLMTracingError(f"A stored safetensors file is damaged: {error}") from error
