"""The prose and the Python in a reply. Whatever is not clearly one of them is left alone."""

import ast
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from markdown_it import MarkdownIt

from clmtracing.cater.settings import Kind

_BLOCKS = MarkdownIt("commonmark").disable("inline")
_PYTHON_LABELS = {"python", "python3", "py"}
# JSON, and a line of Java or C, often parse as Python too. These statements are Python's alone.
_PYTHON_ONLY = (
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.ClassDef,
    ast.For,
    ast.While,
    ast.If,
    ast.With,
    ast.Try,
    ast.ImportFrom,
)
_CODE_LIKE = re.compile(r"[{}=]|\):|\);")
_SHORTENINGS = 6


class Passage(NamedTuple):
    kind: Kind
    first_line: int
    text: str
    """Whole lines, less any indent or mark of a list or a quote that holds them. Each ends in a line feed."""


def find_passages(reply: str, *, cut_short: bool = False) -> list[Passage]:
    """With `cut_short`, code may have been cut off at a token limit, and the start that parses is given."""
    whole = "".join(f"{line}\n" for line in _lines(reply)[::2])
    if code := _python(whole, labelled=False, cut_short=cut_short and "```" not in whole):
        return [Passage("code", 0, code)]
    found = []
    for block in _BLOCKS.parse(reply):
        if block.type == "fence" and block.map:
            label = next(iter(block.info.lower().split()), "")
            if label in {"", *_PYTHON_LABELS} and (code := _python(block.content, bool(label), cut_short)):
                found.append(Passage("code", block.map[0] + 1, code))
        elif block.type == "inline" and block.map and not _CODE_LIKE.search(re.sub("`[^`]*`", "", block.content)):
            found.append(Passage("text", block.map[0], f"{block.content}\n"))
    return found


def passages_of(replies: Sequence[str], kind: Kind) -> list[list[str]]:
    """Each reply's texts of that kind, for reading: any reply may have been cut short."""
    return [[one.text for one in find_passages(reply, cut_short=True) if one.kind == kind] for reply in replies]


def replace_passages(reply: str, changes: Sequence[tuple[Passage, str]]) -> str:
    """Each passage's new text has as many lines as its old. Margins and line ends are kept."""
    parts = _lines(reply)
    for passage, text in changes:
        old, new = (one.removesuffix("\n").split("\n") for one in (passage.text, text))
        span = slice(2 * passage.first_line, 2 * (passage.first_line + len(old)), 2)
        if len(parts[span]) == len(old) == len(new) and all(map(str.__contains__, parts[span], old)):
            parts[span] = [
                after.join(line.rsplit(before, 1)) if before else line
                for line, before, after in zip(parts[span], old, new, strict=True)
            ]
    return "".join(parts)


def _lines(text: str) -> list[str]:
    """Lines and their ends, in turns."""
    return re.split(r"(\r\n|\r|\n)", text)


def _python(source: str, labelled: bool, cut_short: bool) -> str:
    for _ in range(_SHORTENINGS if cut_short else 1):
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except SyntaxError as error:
            lines = source.split("\n")[:-1]
            source = "".join(f"{line}\n" for line in lines[: min(error.lineno or 0, len(lines)) - 1])
        except (ValueError, RecursionError, MemoryError):
            break
        else:
            return source if labelled or any(isinstance(statement, _PYTHON_ONLY) for statement in tree.body) else ""
    return ""
