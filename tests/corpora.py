"""Seeded programs in mixed styles, as a model that learnt from many authors would write them."""

import json
import random
from functools import cache

_STATEMENTS = (
    "b = {sum}",
    "b = abs({sum})",
    "if {test}:\n        b = max({sum}, 1)",
    "while {never}:\n        break",
    "for step in {range}:\n        b += {sum}",
    "seen.append({text})",
    "seen += [{text}, {sum}]",
    "name = {text}",
    "seen.append({{{text}: {sum}}})",
    "b = ({sum}) % 7 if {text} in seen else {sum}",
    "seen.append(len({range}))",
    "assert {text} != {sum}",
)


@cache
def programs(count=300, seed=0):
    rng = random.Random(seed)

    def fill(template):
        def spaced(operators):
            return rng.choice(["a {} b", "a{}b"]).format(rng.choice(operators))

        return template.format(
            sum=spaced("+-*"),
            test=rng.choice(["{}", "({})"]).format(spaced(["<", "=="])),
            never=rng.choice(["{}", "({})"]).format(spaced(["=="])),
            range=rng.choice(["range(3)", "range(0, 3)"]),
            text=rng.choice(["'{}'", '"{}"']).format(rng.choice("xyz")),
        )

    made = []
    for number in range(count):
        lines = [
            "seen = [0]",
            *map(fill, rng.choices(_STATEMENTS, k=8)),
            rng.choice(["return b, seen", "return (b, seen)"]),
        ]
        made.append(f"def f{number}(a, b):\n" + "".join(f"    {line}\n" for line in lines))
    return made


def write_corpus(path, texts=None):
    path.write_text("".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts or programs())))
    return path
