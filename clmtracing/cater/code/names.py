"""What a module's names allow: which builtins are Python's own, and which local variables can take another name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import libcst as cst

from clmtracing.cater.code.places import Place

LOCAL_NAMES = (
    ("result", "res", "output", "ret"),
    ("i", "index", "idx", "ix"),
    ("count", "counter", "cnt", "ctr"),
    ("temp", "tmp"),
    ("num", "number"),
    ("item", "element", "elem", "ele"),
    ("value", "val"),
    ("char", "character", "ch"),
    ("current", "curr", "cur"),
    ("file", "fp", "fh"),
    ("low", "lo"),
    ("high", "hi"),
    ("mid", "middle"),
    ("answer", "ans"),
    ("arr", "array"),
    ("response", "resp"),
)
# Each of these can reach a variable by its name, given as text.
_REFLECTION = {
    "locals", "globals", "vars", "dir", "eval", "exec", "query", "evaluate", "f_locals", "co_varnames", "inspect",
    "builtins", "__builtins__",
}  # fmt: skip
_NOT_VARIABLES = {"Attribute.attr", "Arg.keyword", "MatchKeywordElement.key"}
_READ_SLOTS = {"Call.func", "Arg.value", "Annotation.annotation", "Subscript.value", "Attribute.value"}
_BINDING_SLOTS = {"AssignTarget.target", "For.target", "AnnAssign.target", "AsName.name"}
_UNPACKING_SLOTS = {"Element.value", "StarredElement.value", "Tuple.elements", "List.elements"}
# Somebody else knows a variable by this name: a caller, another scope, another module, or a reader of `f"{x=}"`
# or of `t"{x}"`.
_FIXED_SLOTS = {
    "Param.name",
    "FunctionDef.name",
    "NameItem.name",
    "ImportAlias.name",
    "ImportAlias.asname",
    "ImportFrom.module",
    "TypeAlias.name",
}


class Names:
    def __init__(self, places: Sequence[Place]) -> None:
        self._uses: dict[str, list[Place]] = defaultdict(list)
        self._reflects = self._imports_all = False
        for place in places:
            if isinstance(place.node, cst.Name):
                self._reflects |= place.node.value in _REFLECTION
                if place.slot not in _NOT_VARIABLES:
                    self._uses[place.node.value].append(place)
            self._imports_all |= isinstance(place.node, cst.ImportStar)

    def is_builtin(self, name: str) -> bool:
        return not (self._reflects or self._imports_all) and all(use.slot in _READ_SLOTS for use in self._uses[name])

    def renamable(self, names: Sequence[str]) -> Iterator[tuple[Place, list[Place]]]:
        """A variable's first binding and all its uses, for each outermost function that has just one of these names."""
        by_function = defaultdict(list)
        for use in () if self._reflects else (use for name in names for use in self._uses[name]):
            if functions := [one for one in use.ancestors() if isinstance(one.node, cst.FunctionDef)]:
                by_function[functions[-1]].append(use)
        for function, uses in by_function.items():
            if len({use.node.value for use in uses}) == 1 and all(_is_private(use, function) for use in uses):
                yield from [(use, uses) for use in uses if _binds(use, function)][:1]


def _is_private(use: Place, function: Place) -> bool:
    for place in use.ancestors():
        if place.slot in _FIXED_SLOTS or isinstance(place.node, cst.ClassDef | cst.TemplatedString):
            return False
        if isinstance(place.node, cst.FormattedStringExpression) and place.node.equal:
            return False
        if place.parent is function:
            return place.slot == "FunctionDef.body"
    return False


def _binds(use: Place, function: Place) -> bool:
    """In the function's own scope, which makes the variable local to it."""
    target = next(place for place in use.ancestors() if place.slot not in _UNPACKING_SLOTS)
    scope = next(place for place in use.ancestors() if isinstance(place.node, cst.FunctionDef))
    return target.slot in _BINDING_SLOTS and scope is function
