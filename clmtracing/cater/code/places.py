"""Every node of a module with its context, and the module with some of them changed.

libcst's own visitors rebuild every node, white space included, which takes several times as long as parsing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import libcst as cst

Edit = Callable[[Any], cst.CSTNode]

_TRIVIA = (
    "whitespace",
    "lpar",
    "rpar",
    "bracket",
    "brace",
    "comma",
    "colon",
    "equal",
    "operator",
    "lines",
    "header",
    "footer",
    "dot",
)
_BLOCKS = (cst.FunctionDef, cst.ClassDef, cst.For, cst.While, cst.If, cst.Else, cst.With, cst.Try, cst.ExceptHandler)


@dataclass(slots=True, eq=False)
class Place:
    node: Any
    parent: "Place | None"
    slot: str
    """Its parent's type and field, such as `Return.value`."""
    statement: str
    lead: str
    """The statement before its own, or the header that its own comes first under."""
    block: str

    @property
    def context(self) -> tuple[str, ...]:
        holder = self.parent if self.parent and self.slot == "Element.value" else self
        left = f" of {type(self.node.left).__name__}" if isinstance(self.node, cst.BinaryOperation) else ""
        depth = sum(isinstance(place.node, cst.BaseSuite) for place in self.ancestors())
        return holder.slot + left, f"in {self.statement}", f"{self.lead} at depth {depth}", f"under {self.block}"

    def ancestors(self) -> Iterator["Place"]:
        """Itself first."""
        place: Place | None = self
        while place:
            yield place
            place = place.parent


def find_places(module: cst.Module) -> list[Place]:
    """In the order of the source, but for a node's fields, which come in libcst's order."""
    found, waiting = [], [Place(module, None, "", "Module", "", "Module")]
    while waiting:
        found.append(place := waiting.pop())
        kind, children = type(place.node).__name__, []
        block = kind if isinstance(place.node, _BLOCKS) else place.block
        for field in _fields(place.node.__class__):
            value, before = getattr(place.node, field), f"first under {place.block}"
            for child in value if isinstance(value, list | tuple) else (value,):
                if isinstance(child, cst.BaseStatement):
                    statement = type(child.body[0] if isinstance(child, cst.SimpleStatementLine) else child).__name__
                    children.append(Place(child, place, f"{kind}.{field}", statement, before, place.block))
                    before = f"after {statement}"
                elif isinstance(child, cst.CSTNode):
                    inside = block if isinstance(child, cst.BaseSuite) else place.block
                    children.append(Place(child, place, f"{kind}.{field}", place.statement, place.lead, inside))
        waiting += reversed(children)
    return found


def edited(places: Sequence[Place], edits: Iterable[tuple[Place, Edit]]) -> str:
    """A node's edit sees its children's."""
    pending: dict[Place, list[Edit]] = {}
    for place, edit in edits:
        for above in place.ancestors():
            pending.setdefault(above, [])
        pending[place].append(edit)
    new: dict[int, Any] = {}
    for place in filter(pending.__contains__, reversed(places)):
        node = place.node.with_changes(**_changed_fields(place.node, new))
        for edit in pending[place]:
            node = edit(node)
        new[id(place.node)] = node
    return str(new.get(id(places[0].node), places[0].node).code)


def _changed_fields(node: cst.CSTNode, new: Mapping[int, Any]) -> dict[str, Any]:
    values = ((field, getattr(node, field)) for field in _fields(type(node)))
    return {
        field: [new.get(id(child), child) for child in value] if isinstance(value, list | tuple) else new[id(value)]
        for field, value in values
        if isinstance(value, list | tuple) or id(value) in new
    }


@cache
def _fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if not any(word in field.name for word in _TRIVIA)]
