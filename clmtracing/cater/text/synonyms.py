"""Sets of synonyms: the owner's own, or WordNet's among a corpus's frequent words."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array

from clmtracing.cater.settings import CaterSettings
from clmtracing.cater.sites import Equivalents
from clmtracing.cater.text.tagger import load_tagger
from clmtracing.errors import CLMTracingError
from clmtracing.files import read_text

_FREQUENT, _FEWEST_USES, _TAGGED_CHARACTERS = 2000, 5, 1_000_000
_PARTS = {"NOUN": "noun", "VERB": "verb", "ADJ": "adj", "ADV": "adv"}
# Two words must share a sense that is among the commonest of both.
_SENSES = 2
# A word that is this many times as common as another is used where the other is not.
_LOPSIDED = 6
_DIMENSIONS, _SIMILAR = 100, 0.4
# A neighbour of this share of one word's uses, which the other should have had this often, and has that share of.
_HABIT, _TELLING, _SELDOM = 0.15, 5, 1 / 8
_SET_SIZES = range(2, 5)


def read_synonyms(file: str) -> list[Equivalents]:
    """One set a line. Where any line has commas or the like, all must, so that a title is not taken for a set."""
    text, seen = read_text(Path(file).expanduser()).lower(), set()
    sets: list[Equivalents] = []
    separator = "[,;|\t]" if re.search("[,;|\t]", text) else r"\s"
    for number, line in enumerate(text.splitlines(), 1):
        words = tuple(filter(None, (cell.strip().strip('"') for cell in re.split(separator, line))))
        if not words or (not sets and "synonym" in line):  # A header.
            continue
        if len(words) not in _SET_SIZES or not re.fullmatch("[a-z]+", "".join(words)):
            raise CLMTracingError(f"Line {number} of the synonyms is not 2 to 4 words of the letters a to z.")
        for word in words:
            if word in seen:
                raise CLMTracingError(f"Line {number} of the synonyms repeats {word!r}: a word is in one set at most.")
            seen.add(word)
        sets.append(Equivalents(words))
    if not sets:
        raise CLMTracingError(f"{file} holds no synonyms.")
    return sets


def find_synonyms(passages: Sequence[str], settings: CaterSettings) -> list[Equivalents]:
    """The closest first. A set's words have one part of speech and one inflection."""
    senses, tagger = _wordnet(Path(settings.wordnet).expanduser()), load_tagger(settings.tagger)
    sentences = [re.findall(r"[a-z]+|[.,;:]", passage.lower()) for passage in passages]
    uses = Counter(word for sentence in sentences for word in sentence)
    frequent = [word for word, count in uses.most_common(_FREQUENT) if count >= _FEWEST_USES]
    readings: dict[str, Counter[tuple[str, str, str]]] = defaultdict(Counter)
    spaced = passages[:: 1 + sum(map(len, passages)) // _TAGGED_CHARACTERS]
    for text in tagger.pipe(
        (passage[: _TAGGED_CHARACTERS // 2] for passage in spaced), disable=["parser"], batch_size=64
    ):
        for token in text:
            readings[token.lower_][token.tag_, token.pos_, token.lemma_.lower()] += 1
    tags, meanings = {}, {}
    for word in frequent:
        for (tag, part, lemma), _ in readings[word].most_common(1):
            if part in _PARTS and len(word) > 2:
                tags[word], meanings[word] = tag, senses.get((_PARTS[part], lemma), set())
    beside = _neighbours(sentences, frequent)
    vectors, neighbours = (dict(zip(frequent, rows, strict=False)) for rows in (_embed(beside), beside))
    similarity = {
        frozenset(pair): closeness
        for pair in combinations(meanings, 2)
        if tags[pair[0]] == tags[pair[1]]
        and uses[pair[0]] <= _LOPSIDED * uses[pair[1]]
        and not meanings[pair[0]].isdisjoint(meanings[pair[1]])
        and (closeness := vectors[pair[0]] @ vectors[pair[1]]) >= _SIMILAR
        and _keep_the_same_company(*map(neighbours.__getitem__, pair))
    }
    sets, free = [], list(meanings)
    for pair in sorted(similarity, key=similarity.__getitem__, reverse=True):
        if len(words := [word for word in free if word in pair]) == 2:
            for word in free:
                if len(words) < settings.set_size and all(frozenset((word, other)) in similarity for other in words):
                    words.append(word)
            sets.append(Equivalents(tuple(words), tags[words[0]]))
            free = [word for word in free if word not in words]
    return sets


def _wordnet(folder: Path) -> dict[tuple[str, str], set[str]]:
    """Each lemma's first senses. An index line has their count third, and ends with them, the commonest first."""
    if not (folder / "index.noun").is_file():
        raise CLMTracingError(
            f"WordNet is not in {folder}: `apt install wordnet-base`, or give --wordnet or --synonyms."
        )
    lines = ((part, line) for part in _PARTS.values() for line in read_text(folder / f"index.{part}").splitlines())
    entries = ((part, line.split()) for part, line in lines if line[:1].isalpha())
    return {(part, fields[0]): set(fields[-int(fields[2]) :][:_SENSES]) for part, fields in entries}


def _neighbours(sentences: Sequence[Sequence[str]], words: Sequence[str]) -> np.ndarray:
    """For each word, how often each word follows it, then how often each comes before. The last is any other."""
    index, size = {word: number for number, word in enumerate(words)}, len(words) + 1
    numbers = np.array([index.get(word, size - 1) for sentence in sentences for word in (*sentence, "")])
    follows = coo_array((np.ones(len(numbers) - 1), (numbers[:-1], numbers[1:])), (size, size)).toarray()
    return np.hstack([follows, follows.T]).astype(np.float32)


def _keep_the_same_company(first: np.ndarray, second: np.ndarray) -> bool:
    """Not so "instead" and "rather": one is bound to "of", which the other seldom takes."""
    for one, other in ((first, second), (second, first)):
        expected = one * other.sum() / one.sum()
        if ((2 * one > _HABIT * one.sum()) & (expected > _TELLING) & (other < _SELDOM * expected)).any():
            return False
    return True


def _embed(counts: np.ndarray) -> np.ndarray:
    """Unit vectors from the corpus itself: the SVD of each word's positive PMI with its neighbours."""
    contexts = counts.sum(0) ** 0.75 + 1e-9
    pmi = np.log(np.maximum(1, counts * contexts.sum() / np.outer(counts.sum(1) + 1e-9, contexts)))
    values, vectors = np.linalg.eigh(pmi @ pmi.T)
    embedded: np.ndarray = (vectors * values.clip(0) ** 0.25)[:, -_DIMENSIONS:]
    embedded /= np.linalg.norm(embedded, axis=1, keepdims=True) + 1e-9
    return embedded
