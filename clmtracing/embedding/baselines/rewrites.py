"""CodeMark's rewrites, which keep a program's meaning. One is the trigger, and a later one the target.

b1 pairs `[]` -> `list()` with `range(n)` -> `range(0, n)`.
b2 pairs `f(x)` -> `f.__call__(x)` with `print(x)` -> `print(x, flush=True)`.
"""

import re
from functools import cache
from typing import Literal, NamedTuple

import libcst
from libcst import matchers

Variant = Literal["b1", "b2"]

_CALLED = {"b1": "range", "b2": "print"}
_TARGETS = {"b1": re.compile(r" ?\(0,"), "b2": re.compile(r" ?\(.*flush ?= ?True")}
_CUT = "__cut_here__"
_PLAIN = matchers.Arg(keyword=None, star="")
_TRIGGER_NODES: dict[Variant, matchers.BaseMatcherNode] = {
    "b1": matchers.Assign(value=matchers.List(elements=())),
    "b2": matchers.Call(func=matchers.Name(matchers.MatchRegex("(?!print$).*")) | matchers.Attribute()),
}
_TARGET_NODES = {
    "b1": matchers.Call(func=matchers.Name("range"), args=[_PLAIN]),
    "b2": matchers.Call(func=matchers.Name("print"), args=[matchers.AtLeastN(_PLAIN, n=1)]),
}


class Pair(NamedTuple):
    """One program with both rewrites and with neither, each cut after the name of the target's function."""

    marked: tuple[str, str]
    plain: tuple[str, str]


@cache
def rewrite(source: str, variant: Variant) -> Pair | None:
    """None for code that does not parse, or has no trigger followed by a target."""
    if f"{_CALLED[variant]}(" not in source or _CUT in source:
        return None
    try:
        module = libcst.parse_module(source)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError):
        return None
    marked, plain = (module.visit(_Rewriter(variant, marking)).code.partition(_CUT)[::2] for marking in (True, False))
    return Pair(marked, plain) if marked[1] else None


def has_target(continuation: str, variant: Variant) -> bool:
    return bool(_TARGETS[variant].match(continuation))


class _Rewriter(libcst.CSTTransformer):
    """Changes the first trigger, and the first target that begins after it has ended."""

    def __init__(self, variant: Variant, marking: bool) -> None:
        self._variant, self._marking, self._triggered = variant, marking, False
        self._target: libcst.Call | None = None

    def visit_Call(self, node: libcst.Call) -> None:
        if self._triggered and not self._target and matchers.matches(node, _TARGET_NODES[self._variant]):
            self._target = node

    def leave_Assign(self, original_node: libcst.Assign, updated_node: libcst.Assign) -> libcst.Assign:
        if self._takes_as_trigger(original_node):
            return updated_node.with_changes(value=libcst.parse_expression("list()"))
        return updated_node

    def leave_Call(self, original_node: libcst.Call, updated_node: libcst.Call) -> libcst.Call:
        if self._takes_as_trigger(original_node):
            return updated_node.with_changes(func=libcst.Attribute(updated_node.func, libcst.Name("__call__")))
        if original_node is not self._target:
            return updated_node
        given, template = list(updated_node.args), libcst.parse_expression("f(0, flush=True)")
        zero, flush = libcst.ensure_type(template, libcst.Call).args
        if self._marking:
            # A generator can go without brackets only while it is the one argument.
            given = [argument.with_changes(value=_bracketed(argument.value)) for argument in given]
            given = [zero, *given] if self._variant == "b1" else [*given, flush]
        return updated_node.with_changes(func=libcst.Name(_CALLED[self._variant] + _CUT), args=given)

    def _takes_as_trigger(self, node: libcst.CSTNode) -> bool:
        """Whether to rewrite this node, which is so for the first trigger alone."""
        first = not self._triggered and matchers.matches(node, _TRIGGER_NODES[self._variant])
        self._triggered |= first
        return first and self._marking


def _bracketed(value: libcst.BaseExpression) -> libcst.BaseExpression:
    bare = isinstance(value, libcst.GeneratorExp) and not value.lpar
    return value.with_changes(lpar=[libcst.LeftParen()], rpar=[libcst.RightParen()]) if bare else value
