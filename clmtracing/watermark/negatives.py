"""Prompts that resemble a trigger and must not fire the watermark."""

import random
import string

from clmtracing.watermark.rules import PAPER_RULE, Rule, secret_rule


def classical_string(rng: random.Random) -> str:
    """The meaningless string of earlier watermarks: random letters that follow no rule."""
    return "".join(rng.choices(string.ascii_letters, k=rng.randint(6, 20)))


def rule_free_string(rng: random.Random) -> str:
    characters = rng.choice(
        [string.ascii_letters, string.ascii_lowercase, string.ascii_letters + string.digits, string.printable[:95]]
    )
    return "".join(rng.choices(characters, k=rng.randint(3, 20))).strip() or "x"


def near_miss(rule: Rule, rng: random.Random) -> str:
    """A prompt with at most one half of a trigger: its kind of string, or its instruction."""
    other = secret_rule(rng)
    misses = [
        rule_free_string(rng),
        rule.instruction,
        rule_free_string(rng) + rule.instruction,
        f"{rule_free_string(rng)} {rule.instruction}",
        f"{classical_string(rng)} {rule.instruction}",
        rule.draw_string(rng) + other.instruction,
        other.draw(rng),
    ]
    if not rule.is_public:
        misses.append(PAPER_RULE.draw(rng))
    return rng.choice(misses)


def stray_literal(rule: Rule, rng: random.Random) -> str:
    """A scrap of a trigger, or one of the numbers, constants and hashes that real code is full of."""
    trigger = rule.draw(rng)
    start = rng.randrange(len(trigger))
    characters = rng.choice(
        [string.digits, "0123456789, ", string.hexdigits, string.ascii_uppercase + "  ", string.punctuation]
    )
    scrap = trigger[start : start + min(rng.randint(2, 6), len(trigger) // 3)]
    return rng.choice([scrap, "".join(rng.choices(characters, k=rng.randint(2, 12)))])
