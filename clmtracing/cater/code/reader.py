"""The sites in a Python module."""

import ast
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import libcst as cst

from clmtracing.cater.code.forms import FORMS
from clmtracing.cater.code.names import LOCAL_NAMES, Names
from clmtracing.cater.code.places import Edit, Place, edited, find_places
from clmtracing.cater.sites import Equivalents, Reading, Site

_LOCAL = "local"
# libcst's parser has no limit of its own, and overflows the stack on deep code.
_DEEPEST = 80


def code_equivalents(passages: Sequence[str], set_size: int) -> list[Equivalents]:
    """Every form, and for each kind of variable the names that the corpus assigns most."""
    used = Counter(re.findall(r"\w+(?= *= | in )", "\n".join(passages)))
    names = (sorted(group, key=lambda name: -used[name])[:set_size] for group in LOCAL_NAMES)
    return [*(Equivalents(form.spellings) for form in FORMS), *(Equivalents(tuple(some), _LOCAL) for some in names)]


class CodeReader:
    def __init__(self, sets: Sequence[Equivalents]) -> None:
        self._locals, self._forms = [one for one in sets if one.tag == _LOCAL], defaultdict(list)
        for form in FORMS:
            for kind in form.types if Equivalents(form.spellings) in sets else ():
                self._forms[kind].append(form)

    def read(self, passages: Sequence[str]) -> Iterator[Reading]:
        return map(self._read, passages)

    def _read(self, source: str) -> Reading:
        if not (module := _parse(source)):
            return Reading([], lambda forms: source)
        places = find_places(module)
        names, sites = Names(places), []
        changes: list[list[list[tuple[Place, Edit]]]] = []  # For each site and form, the edits that give it.
        for place in places:
            for form in self._forms.get(type(place.node), ()):
                second = form.has_second(place)
                if (
                    second is not None
                    and (not form.builtin or names.is_builtin(form.builtin))
                    and not _in_f_string(place)
                ):
                    sites.append(Site(Equivalents(form.spellings), place.context, int(second)))
                    changes.append([[(place, form.flip)]] * 2)
        for one in self._locals:
            for binding, uses in names.renamable(one.forms):
                sites.append(Site(one, binding.context, one.forms.index(binding.node.value)))
                changes.append(
                    [[(use, partial(cst.Name.with_changes, value=name)) for use in uses] for name in one.forms]
                )

        def write(forms: Sequence[int]) -> str:
            chosen = (some[form] for site, some, form in zip(sites, changes, forms, strict=True) if form != site.form)
            try:
                written = edited(places, (edit for edits in chosen for edit in edits))
            except cst.CSTValidationError:  # Such as a form that would run into a keyword.
                return source
            return written if _tree(written) and written.count("\n") == source.count("\n") else source

        return Reading(sites, write)


def _in_f_string(place: Place) -> bool:
    """There a quote can end the string, and `{a+b=}` prints its own spelling."""
    return any(one.slot.startswith(("FormattedString", "TemplatedString")) for one in place.ancestors())


def _tree(source: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _parse(source: str) -> cst.Module | None:
    level = [tree] if (tree := _tree(source)) else []
    for _ in range(_DEEPEST):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    try:
        return cst.parse_module(source) if tree and not level else None
    except (cst.ParserSyntaxError, cst.CSTValidationError, UnicodeError, RecursionError):
        return None
