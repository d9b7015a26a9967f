"""How unlikely each recipient's match with some replies would be, were the recipient innocent.

A reply is read as views. A view holds, for each position of a code, the set of symbols that the reply offers there. An
innocent recipient's code is independent of the reply, so it matches position j with chance p_j = |set j| / q, and k
positions with chance at most e_k(p), the elementary symmetric polynomial. With one symbol a position, that is
C(L, k) / q^k. Offering more symbols buys more matches only at their full price.
"""

import copy
import math
import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from clmtracing.watermark.codes import CodeSpace, letters_of

MAX_REPLY_LETTERS = 4096


class Tally:
    """Each recipient's false-accusation bound so far.

    The bound is a union over `registered` recipients, all `max_queries` queries that the trace could make, and the
    views of each: those of the reply alone, and one that pools it with the earlier replies. A repeated reply offers no
    new symbol, so it is no new evidence.
    """

    def __init__(self, space: CodeSpace, codes: np.ndarray, registered: int, max_queries: int) -> None:
        self._space, self._codes = space, codes  # (recipients, L), fastest in column order
        self._union = 2 * max(1, registered) * max_queries
        self._pooled = np.zeros((1, space.length, space.size), dtype=bool)
        self.bounds = np.ones(len(codes))
        self.matched = np.zeros(len(codes), dtype=np.uint8)  # positions matched in the view that gave the bound

    def copy(self) -> Self:
        other = copy.copy(self)
        other.bounds, other.matched = self.bounds.copy(), self.matched.copy()
        return other

    def add(self, reply: str) -> None:
        views = read_views(self._space, reply)
        if not len(views):
            return
        pooled = self._pooled | views.any(0)
        self._score(views)
        if self._pooled.any() or len(views) > 1:
            self._score(pooled)
        self._pooled = pooled

    def _score(self, views: np.ndarray) -> None:
        length = self._space.length
        chances = _match_chances(views.sum(2) / self._space.size) * (self._union * len(views))  # (views, L + 1)
        telling = (chances < 1) & (np.arange(length + 1) <= views.any(2).sum(1, keepdims=True))
        usable = np.flatnonzero(telling.any(1))
        # Neighbouring views offer much the same, so one pass over their union rules out nearly every recipient.
        for some in (usable[start : start + length] for start in range(0, len(usable), length)):
            near = np.flatnonzero(_count_matches(views[some].max(0), self._codes) >= telling[some].argmax(1).min())
            codes = np.asfortranarray(self._codes[near])
            for view in some if len(near) else ():
                matched = _count_matches(views[view], codes)
                better = chances[view, matched] < self.bounds[near]
                self.bounds[near[better]], self.matched[near[better]] = chances[view, matched[better]], matched[better]


def _count_matches(view: np.ndarray, codes: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(codes), dtype=np.uint8)
    for position in np.flatnonzero(view.any(1)):
        # numpy's own look-up widens every index first, which makes it several times slower.
        offered = codes[:, position].tobytes().translate(view[position].tobytes().ljust(256, b"\0"))
        counts += np.frombuffer(offered, dtype=np.uint8)
    return counts


def read_views(space: CodeSpace, reply: str) -> np.ndarray:
    """(views, L, q). Case, spacing and punctuation are ignored."""
    text = letters_of(reply)[:MAX_REPLY_LETTERS]
    return _word_views(space, text) if space.kind == "words" else _letter_views(space, text)


def _letter_views(space: CodeSpace, text: str) -> np.ndarray:
    """One for each offset, those that run off the end of a cut reply included."""
    symbols = np.array([ord(letter) - ord("a") for letter in text] + [-1] * space.length)
    windows = np.lib.stride_tricks.sliding_window_view(symbols, space.length)[: len(text)]
    views: np.ndarray = windows[:, :, None] == np.arange(space.size)
    return views


def _word_views(space: CodeSpace, text: str) -> np.ndarray:
    """One for each run of L alphabet words. A word names its own position, so a lost word shifts nothing."""
    found = sorted(
        (match.start(), position, symbol)
        for position, alphabet in enumerate(space.alphabets)
        for symbol, word in enumerate(alphabet)
        if word in text
        for match in re.finditer(word, text)
    )
    views = np.zeros((max(1, len(found) - space.length + 1) if found else 0, space.length, space.size), dtype=bool)
    for start, view in enumerate(views):
        for _, position, symbol in found[start : start + space.length]:
            view[position, symbol] = True
    return views[list({view.tobytes(): index for index, view in enumerate(views)}.values())]


def _match_chances(shares: np.ndarray) -> np.ndarray:
    """e_0 to e_L of each row of (views, L)."""
    chances = np.zeros((len(shares), shares.shape[1] + 1))
    chances[:, 0] = 1
    for share in shares.T:
        chances[:, 1:] += chances[:, :-1] * share[:, None]
    return chances


def structure_bound(space: CodeSpace, replies: Sequence[str], max_queries: int) -> float:
    """The chance that a model with no such watermark says words of these alphabets in this order, whichever words.

    The key drew the L alphabets in order from K disjoint ones, so k given words of any text that is independent of the
    key fall into their positions' alphabets with chance at most 1 / (K (K - 1) ... (K - k + 1)).
    """
    if not space.pool_count:
        return 1.0
    position_of = {word: position for position, alphabet in enumerate(space.alphabets) for word in alphabet}
    bound = 1.0
    for reply in replies:
        words = re.findall(r"[^\W\d_]+", reply.casefold())[:MAX_REPLY_LETTERS]
        starts = [index - position_of[word] for index, word in enumerate(words) if word in position_of]
        in_order = int(np.unique(starts, return_counts=True)[1].max(initial=0))
        alignments = max_queries * (len(words) + space.length - 1)
        bound = min(bound, alignments * math.comb(space.length, in_order) / math.perm(space.pool_count, in_order))
    return bound


def contains_code(reply: str, code: str) -> bool:
    """The paper's test for a success, but for case, spacing and punctuation."""
    return letters_of(code) in letters_of(reply)
