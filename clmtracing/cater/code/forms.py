"""Pairs of Python forms with the same meaning. Each reads which of the two a node has, and writes the other."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import libcst as cst

from clmtracing.cater.code.places import Place

_SPACE, _NO_SPACE = cst.SimpleWhitespace(" "), cst.SimpleWhitespace("")
_EMPTY = cst.Module([])
# Here a value is read, and follows no keyword.
_VALUE_SLOTS = {"Assign.value", "AnnAssign.value", "Arg.value", "DictElement.value", "Param.default"}
# Here `not` binds tightly enough.
_TEST_SLOTS = {"If.test", "While.test", "CompIf.test", "BooleanOperation.left", "BooleanOperation.right"}
_NEED_PARENTHESES = (cst.Yield, cst.NamedExpr, cst.GeneratorExp)


class Form(NamedTuple):
    spellings: tuple[str, str]
    types: tuple[type, ...]
    has_second: Callable[[Place], bool | None]
    """None where the node is neither, or the other would not be safe."""
    flip: Callable[[Any], cst.CSTNode]
    builtin: str = ""
    """A name that must be Python's own."""


def _double_quoted(place: Place) -> bool | None:
    text = place.node.raw_value
    return None if len(place.node.quote) > 1 or "'" in text or '"' in text else place.node.quote == '"'


def _flip_quotes(node: cst.SimpleString) -> cst.CSTNode:
    return node.with_changes(value=node.value.translate(str.maketrans("'\"", "\"'")))


def _bare_point(place: Place) -> bool | None:
    return place.node.value[0] == "." if re.fullmatch(r"0?\.\d+", place.node.value) else None


def _flip_point(node: cst.Float) -> cst.CSTNode:
    return node.with_changes(value=f"0{node.value}" if node.value[0] == "." else node.value[1:])


def _arguments(node: Any, function: str) -> list[cst.Arg] | None:
    """Those of a plain call of that function."""
    called = isinstance(node, cst.Call) and isinstance(node.func, cst.Name) and node.func.value == function
    return list(node.args) if called and not any(argument.star for argument in node.args) else None


def _empty(literal: str, function: str, kind: type) -> Form:
    def is_call(place: Place) -> bool | None:
        empty = not place.node.elements if isinstance(place.node, kind) else _arguments(place.node, function) == []  # type: ignore[attr-defined]
        plain = empty and place.slot in _VALUE_SLOTS and _source(place.node) in spellings
        return isinstance(place.node, cst.Call) if plain else None

    spellings = literal, f"{function}()"
    return Form(
        spellings,
        (kind, cst.Call),
        is_call,
        lambda node: cst.parse_expression(spellings[isinstance(node, kind)]),
        function,
    )


def _starts_at_zero(place: Place) -> bool | None:
    arguments = _arguments(place.node, "range") or []
    if len(arguments) == 2 and isinstance(arguments[0].value, cst.Integer) and arguments[0].value.value == "0":
        return True
    return False if len(arguments) == 1 else None


def _flip_start(node: cst.Call) -> cst.CSTNode:
    return node.with_changes(args=node.args[1:] or [cst.Arg(cst.Integer("0")), *node.args])


def _keyword(function: str, keyword: str) -> Form:
    """For a function's second and last argument."""

    def is_named(place: Place) -> bool | None:
        names = [one.keyword and one.keyword.value for one in _arguments(place.node, function) or []]
        return bool(names[1]) if names in ([None, None], [None, keyword]) else None

    def flip(node: cst.Call) -> cst.CSTNode:
        first, second = node.args
        name, equal = (
            (None, cst.MaybeSentinel.DEFAULT)
            if second.keyword
            else (cst.Name(keyword), cst.AssignEqual(_NO_SPACE, _NO_SPACE))
        )
        return node.with_changes(args=[first, second.with_changes(keyword=name, equal=equal)])

    return Form((f"{function}(x, y)", f"{function}(x, {keyword}=y)"), (cst.Call,), is_named, flip, function)


def _compares(node: Any, operator: type) -> bool:
    return isinstance(node, cst.Comparison) and [type(one.operator) for one in node.comparisons] == [operator]


def _leads_with_not(place: Place) -> bool | None:
    node = place.node
    leading = isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Not) and not node.expression.lpar
    found = _compares(node.expression, cst.In) if leading else _compares(node, cst.NotIn)
    return leading if found and place.slot in _TEST_SLOTS else None


def _flip_not(node: Any) -> cst.CSTNode:
    leading, around = isinstance(node, cst.UnaryOperation), {"lpar": node.lpar, "rpar": node.rpar}
    test = node.expression if leading else node
    targets = [test.comparisons[0].with_changes(operator=cst.NotIn() if leading else cst.In())]
    if leading:
        return cst.Comparison(test.left, targets, **around)
    return cst.UnaryOperation(cst.Not(), cst.Comparison(test.left, targets), **around)


def _parentheses(example: str, kind: type, field: str, *spaces: str, of_tuple: bool = False) -> Form:
    """`spaces` are the fields that part it from a keyword."""

    def is_wrapped(place: Place) -> bool | None:
        inner = getattr(place.node, field)
        if inner is None or isinstance(inner, _NEED_PARENTHESES) or isinstance(inner, cst.Tuple) != of_tuple:
            return None
        # Parentheses may be what lets it run over several lines.
        return (
            None
            if len(inner.lpar) > 1 or "\n" in _source(inner) or (of_tuple and not inner.elements)
            else bool(inner.lpar)
        )

    def flip(node: Any) -> cst.CSTNode:
        inner = getattr(node, field)
        left, right = ([], []) if inner.lpar else ([cst.LeftParen()], [cst.RightParen()])
        return node.with_changes(**{field: inner.with_changes(lpar=left, rpar=right)}, **dict.fromkeys(spaces, _SPACE))  # type: ignore[no-any-return]

    return Form((re.sub("[()]", "", example), example), (kind,), is_wrapped, flip)


def _spacing(symbol: str, kind: type, *operators: type) -> Form:
    return Form((f"a {symbol} b", f"a{symbol}b"), (kind,), partial(_is_tight, operators), _flip_spacing)


def _is_tight(operators: tuple[type, ...], place: Place) -> bool | None:
    operator = place.node.operator
    if type(operator) not in operators:
        return None
    spaces = {getattr(space, "value", None) for space in (operator.whitespace_before, operator.whitespace_after)}
    return spaces == {""} if spaces in ({""}, {" "}) else None


def _flip_spacing(node: Any) -> cst.CSTNode:
    space = _NO_SPACE if node.operator.whitespace_before.value else _SPACE
    spaced = node.operator.with_changes(whitespace_before=space, whitespace_after=space)
    changed: cst.CSTNode = node.with_changes(operator=spaced)
    return changed


def _source(node: cst.CSTNode) -> str:
    return _EMPTY.code_for_node(node)


FORMS = (
    Form(("'text'", '"text"'), (cst.SimpleString,), _double_quoted, _flip_quotes),
    Form(("0.5", ".5"), (cst.Float,), _bare_point, _flip_point),
    _empty("[]", "list", cst.List),
    _empty("{}", "dict", cst.Dict),
    Form(("range(n)", "range(0, n)"), (cst.Call,), _starts_at_zero, _flip_start, "range"),
    _keyword("enumerate", "start"),
    _keyword("open", "mode"),
    _keyword("int", "base"),
    _keyword("round", "ndigits"),
    Form(("a not in b", "not a in b"), (cst.Comparison, cst.UnaryOperation), _leads_with_not, _flip_not),
    _parentheses("return (a)", cst.Return, "value", "whitespace_after_return"),
    _parentheses("return (a, b)", cst.Return, "value", "whitespace_after_return", of_tuple=True),
    _parentheses("if (a):", cst.If, "test", "whitespace_before_test"),
    _parentheses("while (a):", cst.While, "test", "whitespace_after_while"),
    _parentheses("for (a, b) in", cst.For, "target", "whitespace_after_for", "whitespace_before_in", of_tuple=True),
    _spacing("+", cst.BinaryOperation, cst.Add),
    _spacing("-", cst.BinaryOperation, cst.Subtract),
    _spacing("*", cst.BinaryOperation, cst.Multiply),
    _spacing("/", cst.BinaryOperation, cst.Divide, cst.FloorDivide, cst.Modulo),
    _spacing("==", cst.ComparisonTarget, cst.Equal, cst.NotEqual),
    _spacing("<", cst.ComparisonTarget, cst.LessThan, cst.LessThanEqual, cst.GreaterThan, cst.GreaterThanEqual),
)
