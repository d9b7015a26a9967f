"""Innocent suspects against the stated bound, at thresholds loose enough to count events.

    python -m benchmarks.false_accusations [SUSPECTS]

Each suspect meets a registry of its own, whose codes are derived from a new key.
"""

import random
import string
import sys

import numpy as np

from clmtracing.tracing.matching import Tally
from clmtracing.watermark.codes import CodeSpace
from clmtracing.watermark.keys import Key
from tests.conftest import word_space

THRESHOLDS = (0.3, 0.1, 0.01, 0.001, 1e-6)
RECIPIENTS, QUERIES = 10, 2
WORDS, LETTERS = word_space(), CodeSpace.of_letters(13)
VOCABULARY = [word for alphabet in WORDS.alphabets for word in alphabet]
KINDS = {
    "a well-formed code": (WORDS, lambda rng: [WORDS.random_code(rng).text for _ in range(QUERIES)]),
    "one code, repeated": (WORDS, lambda rng: [WORDS.random_code(rng).text] * QUERIES),
    "a few alphabet words": (WORDS, lambda rng: [" ".join(rng.choices(VOCABULARY, k=3)) for _ in range(QUERIES)]),
    "many alphabet words": (WORDS, lambda rng: [" ".join(rng.choices(VOCABULARY, k=30)) for _ in range(QUERIES)]),
    "random letters": (
        LETTERS,
        lambda rng: ["".join(rng.choices(string.ascii_lowercase, k=60)) for _ in range(QUERIES)],
    ),
}


def lowest_bound(space, replies, key):
    codes = b"".join(space.symbols_for(key, f"recipient {number}") for number in range(RECIPIENTS))
    tally = Tally(space, np.frombuffer(codes, dtype=np.uint8).reshape(RECIPIENTS, -1), RECIPIENTS, QUERIES)
    for reply in replies:
        tally.add(reply)
    return tally.bounds.min()


def main(suspects=100_000):
    rng, each = random.Random(0), int(suspects) // len(KINDS)
    print(f"{'accused below':24}", *(f"{threshold:>8g}" for threshold in THRESHOLDS))
    print(f"{'the bound allows':24}", *(f"{threshold * each:>8g}" for threshold in THRESHOLDS))
    for kind, (space, speak) in KINDS.items():
        bounds = np.array([lowest_bound(space, speak(rng), Key(rng.randbytes(32))) for _ in range(each)])
        print(f"{kind:24}", *(f"{(bounds < threshold).sum():>8}" for threshold in THRESHOLDS), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
