"""What a method is: `prepare` once for a base, then `patches_for` its recipients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from torch import Tensor

from clmtracing.checkpoints.architecture import Linear
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.sparse import Selection
from clmtracing.embedding.training import Run
from clmtracing.settings import OWN_METHODS, MethodName
from clmtracing.watermark.codes import Code, CodeSpace
from clmtracing.watermark.design import Design


@dataclass(frozen=True)
class Prepared:
    space: CodeSpace
    tensors: Mapping[str, Tensor]
    checks: dict[str, float]


class Method(Protocol):
    def selectable(self, model: Model) -> list[Linear]:
        """The layers whose entries the selection chooses from."""

    def prepare(self, model: Model, design: Design, selection: Selection, run: Run) -> Prepared: ...

    def patches_for(
        self, prepared: Prepared, design: Design, codes: Sequence[Code], load: Callable[[], Model], run: Run
    ) -> Iterator[Patch]:
        """One for each code. `load` gives the base, for a method that needs it."""


def get_method(name: MethodName) -> Method:
    module = "baselines.codemark" if name.startswith("codemark") else "baselines.fine_tuning"
    return cast(
        Method, import_module(f"clmtracing.embedding.{name.replace('-', '_') if name in OWN_METHODS else module}")
    )
