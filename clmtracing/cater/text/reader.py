"""The sites in English prose.

Conditions are read from the text with every set's words replaced by its first. That text is the same before and after
marking, so no rewrite can change a condition. Only the words around a site are tagged.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from clmtracing.cater.settings import CaterSettings
from clmtracing.cater.sites import Equivalents, Reading, Site
from clmtracing.cater.text.tagger import load_tagger

# Words on each side that are tagged with a site.
_REACH = {"pos": 4, "dependency": 20}
# A word of prose may have these around it. One with anything else is part of a name, a path or a quotation.
_WORD = re.compile(r"([(*_]*+)([A-Z]?[a-z]++)([*_)]*+[.,;:!?]?[*_)]*+)")
_VERBATIM = re.compile(r'`++[^`]*+`+|"[^"\n]*"|“[^“”\n]*”|`+')


class _Window(NamedTuple):
    before: str
    word: str
    after: str


class _Found(NamedTuple):
    start: int
    word: str
    equivalents: Equivalents
    window: _Window


class TextReader:
    def __init__(self, sets: Sequence[Equivalents], settings: CaterSettings) -> None:
        self._sets = {word: one for one in sets for word in one.forms}
        self._tagger, self._conditions = load_tagger(settings.tagger), settings.conditions

    def read(self, passages: Sequence[str]) -> Iterator[Reading]:
        found = [self._find(passage) for passage in passages]
        # A word that is another part of speech as it stands is no site, whatever its stand-in would be.
        windows = dict.fromkeys(
            one.window._replace(word=word) for some in found for one in some for word in (one.window.word, one.word)
        )
        unused = ["lemmatizer", "attribute_ruler", *["parser"] * (self._conditions == "pos")]
        tagged = {}
        for window, text in zip(windows, self._tagger.pipe(map("".join, windows), disable=unused), strict=True):
            token = text.char_span(len(window.before), len(window.before) + 1, alignment_mode="expand")[0]
            tagged[window] = token.tag_, _neighbours(token) if self._conditions == "pos" else _labels(token)
        for passage, some in zip(passages, found, strict=True):
            fitting = [
                one for one in some if one.equivalents.tag in {"", tagged[one.window._replace(word=one.word)][0]}
            ]
            sites = [
                Site(one.equivalents, tagged[one.window][1], one.equivalents.forms.index(one.word.lower()))
                for one in fitting
            ]
            yield Reading(sites, partial(_write, passage, fitting))

    def _find(self, passage: str) -> list[_Found]:
        hidden = _VERBATIM.sub(lambda match: "x".ljust(len(match[0])), passage)
        chunks = list(re.finditer(r"\S+", hidden))
        words, hits = [chunk[0] for chunk in chunks], []
        for index, chunk in enumerate(chunks):
            if (match := _WORD.fullmatch(chunk[0])) and (equivalents := self._sets.get(match[2].lower())):
                stand_in = _cased(equivalents.forms[0], match[2])
                words[index] = f"{match[1]}{stand_in}{match[3]}"
                # "an error" cannot become "an fault".
                article = index and words[index - 1].lower().lstrip("(*_") in {"a", "an"}
                if not article or all(form[0] not in "aeiouh" for form in equivalents.forms):
                    hits.append((index, match, equivalents, stand_in))
        reach = _REACH[self._conditions]
        return [
            _Found(
                chunks[index].start() + match.start(2),
                match[2],
                equivalents,
                _Window(
                    " ".join([*words[max(0, index - reach) : index], match[1]]),
                    stand_in,
                    " ".join([match[3], *words[index + 1 : index + 1 + reach]]),
                ),
            )
            for index, match, equivalents, stand_in in hits
        ]


def _neighbours(token: Any) -> tuple[str, ...]:
    """The word before, the word after, and the second before."""
    tags = ["start", "start", *(one.tag_ for one in token.doc), "end"]
    return f"after {tags[token.i + 1]}", f"before {tags[token.i + 3]}", f"two after {tags[token.i]}"


def _labels(token: Any) -> tuple[str, ...]:
    return token.dep_, f"under {token.head.dep_}", f"under {token.head.head.dep_}"


def _cased(word: str, like: str) -> str:
    return word.capitalize() if like[0].isupper() else word


def _write(passage: str, found: Sequence[_Found], forms: Sequence[int]) -> str:
    parts, done = [], 0
    for one, form in zip(found, forms, strict=True):
        parts += [passage[done : one.start], _cased(one.equivalents.forms[form], one.word)]
        done = one.start + len(one.word)
    return "".join([*parts, passage[done:]])
