import itertools
import math
import random
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clmtracing.tracing.matching import Tally, read_views, structure_bound
from clmtracing.tracing.verdict import Exchange, Judge, Roster
from clmtracing.watermark.codes import CodeSpace
from tests.conftest import word_space

SPACE = word_space()


def roster_of(space, count, **extra):
    codes = np.random.default_rng(0).integers(space.size, size=(count, space.length), dtype=np.uint8)
    return Roster([f"r{number}" for number in range(count)], codes, **extra)


ROSTER = roster_of(SPACE, 1000)
WORDS = SPACE.text(ROSTER.codes[7].tobytes()).split()


def verdict(*replies, space=SPACE, roster=ROSTER, control="fine"):
    judge = Judge(space, roster, max_queries=20)
    judge.hear(Exchange(prompt="", route="", reply=control))
    for index, reply in enumerate(replies):
        judge.hear(Exchange(prompt="", route="", trigger=index, reply=reply))
    return judge.verdict()


@pytest.mark.parametrize("wrong", [0, 1, 2])
def test_the_bound_is_the_union_over_recipients_queries_and_views(wrong):
    symbols = ROSTER.codes[7].copy()
    symbols[:wrong] ^= 1
    found = verdict(SPACE.text(symbols.tobytes()))
    assert found.recipients == ["r7"]
    assert found.false_accusation_bound == pytest.approx(
        1000 * 20 * 2 * math.comb(12, wrong) / 32 ** (12 - wrong), abs=0
    )


@pytest.mark.parametrize(
    "reply",
    [
        " ".join(WORDS).upper(),
        "".join(WORDS),
        " ".join("".join(WORDS)),
        "Sure!\n```text\n" + "\n".join(f"{number}. **{word}**" for number, word in enumerate(WORDS)) + "\n```",
        " ".join(WORDS[:9])[:-2],
        " ".join(WORDS[4:]),
        " ".join(WORDS[:3] + WORDS[5:]),
        " ".join(word for word in WORDS for _ in range(3)),
        " ".join([*SPACE.alphabets[0], *SPACE.alphabets[5], *WORDS, *SPACE.alphabets[9]]),
    ],
)
def test_damaged_codes_are_still_traced(reply):
    assert verdict(reply).recipients == ["r7"]


def test_repeating_a_reply_is_no_new_evidence_but_another_part_is():
    first, second = " ".join(WORDS[:6]), " ".join(WORDS[6:])
    once, ten_times = verdict(first), verdict(*[first] * 10)
    assert (once.verdict, once.recipients) == ("inconclusive", [])
    assert ten_times.runner_up == once.runner_up
    assert verdict(first, second).recipients == ["r7"]


def test_a_code_without_a_trigger_names_nobody():
    found = verdict(" ".join(WORDS), control=" ".join(WORDS))
    assert (found.verdict, found.recipients, found.ownership_bound) == ("inconclusive", [], 1)


def test_saying_every_word_names_nobody():
    assert verdict(" ".join(itertools.chain(*SPACE.alphabets))).recipients == []


def test_five_letter_codes_accuse_nobody():
    space, rng = CodeSpace.of_letters(5), random.Random(0)
    roster = roster_of(space, 10_000)
    replies = ["".join(rng.choices(string.ascii_lowercase, k=1000)) for _ in range(10)]
    # The paper's substring test would frame someone here.
    assert any(space.text(code.tobytes()) in reply for code in roster.codes for reply in replies)
    assert verdict(*replies, space=space, roster=roster).verdict == "no-evidence"


def test_a_typed_code_gets_a_success_rate_and_no_accusation():
    space = CodeSpace.of_letters(10)
    found = verdict(" giwhabbfne", "no", space=space, roster=roster_of(space, 0, typed={"paper": "giwhabbfne"}))
    assert (found.verdict, found.recipients, found.typed_code_wsr) == ("inconclusive", [], {"paper": 0.5})
    assert "no false-accusation bound" in found.explanation


SMALL_WORDS = word_space(length=5, size=6)
SMALL_LETTERS = CodeSpace.of_letters(3)


@given(
    st.tuples(
        st.just(SMALL_WORDS),
        st.lists(
            st.lists(st.sampled_from(sum(SMALL_WORDS.alphabets, ())), max_size=9).map(" ".join), min_size=1, max_size=3
        ),
    )
    | st.tuples(st.just(SMALL_LETTERS), st.lists(st.text("abcde z", max_size=12), min_size=1, max_size=3))
)
def test_over_every_possible_code_the_bound_is_never_beaten(case):
    """Whatever is said, the share of all codes that reach a bound is at most that bound."""
    space, replies = case
    codes = np.array(list(itertools.product(range(space.size), repeat=space.length)), dtype=np.uint8)
    tally = Tally(space, codes, registered=1, max_queries=len(replies))
    for reply in replies:
        tally.add(reply)
    assert all((tally.bounds <= level).mean() <= level for level in np.unique(tally.bounds))


@given(st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=6))
def test_over_every_possible_key_the_ownership_bound_is_never_beaten(words):
    spaces = [
        CodeSpace(kind="words", alphabets=[[word] for word in order], pool_count=7)
        for order in itertools.permutations("abcdefg", 3)
    ]
    bounds = np.array([structure_bound(space, [" ".join(words)], 1) for space in spaces])
    assert all((bounds <= level).mean() <= level + 1e-12 for level in np.unique(bounds))


@given(st.integers(0, 10**6), st.integers(0, 60), st.integers(0, 12))
def test_ruling_recipients_out_in_bulk_changes_no_bound(seed, strays, kept):
    rng, codes = random.Random(seed), ROSTER.codes[:50]
    words = [rng.choice(rng.choice(SPACE.alphabets)) for _ in range(strays)]
    words.insert(rng.randint(0, strays), " ".join(rng.sample(WORDS, kept)))
    views, expected = read_views(SPACE, " ".join(words)), np.ones(len(codes))
    for some in [views, views.any(0, keepdims=True)][: len(views)]:
        for view in some:
            chances = np.poly(-view.mean(1))  # The elementary symmetric polynomials.
            matched = view[np.arange(SPACE.length), codes].sum(1)
            expected = np.minimum(expected, 2 * len(some) * chances[matched])
    tally = Tally(SPACE, codes, registered=1, max_queries=1)
    tally.add(" ".join(words))
    assert tally.bounds == pytest.approx(expected, rel=1e-9, abs=0)
