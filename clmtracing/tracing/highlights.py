"""Showing a reply with its matches marked."""

import html
import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from clmtracing.watermark.codes import letters_of

_RUN = 4  # The shortest run of a letter code that is worth marking.


def match_spans(reply: str, codes: Iterable[str]) -> list[tuple[int, int]]:
    """Where the reply holds a word of one of the codes, or a run of its letters, however it is spaced."""
    origins = [index for index, character in enumerate(reply) for _ in letters_of(character)]
    text, spans = "".join(map(letters_of, reply)), set()
    for code in codes:
        parts = code.split() if " " in code else [code[at : at + _RUN] for at in range(max(1, len(code) - _RUN + 1))]
        for part in filter(None, map(letters_of, parts)):
            spans |= {
                (origins[found.start()], origins[found.end() - 1] + 1) for found in re.finditer(re.escape(part), text)
            }
    return sorted(spans)


def highlighted(reply: str, spans: Sequence[tuple[int, int]], hidden: Iterable[str] = ()) -> str:
    """HTML in which the reply is only ever text. Each of `hidden` is blanked out, since a suspect may echo it."""
    for secret in hidden:
        reply = reply.replace(secret, "•" * len(secret))
    marked = {index for start, end in spans for index in range(start, end)}
    pieces = []
    for is_match, run in groupby(enumerate(reply), key=lambda item: item[0] in marked):
        text = html.escape("".join(character for _, character in run))
        pieces.append(f"<mark>{text}</mark>" if is_match else text)
    return "".join(pieces)
