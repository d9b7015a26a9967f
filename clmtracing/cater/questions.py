"""Asking a suspect for replies that are likely to hold sites."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from clmtracing.cater.rules import Prompt, Rules
from clmtracing.cater.sites import Equivalents, Site
from clmtracing.errors import SuspectError
from clmtracing.progress import Progress, Update
from clmtracing.tracing.suspects import Fatal, Suspect
from clmtracing.watermark.samples import Sample

if TYPE_CHECKING:
    from clmtracing.checkpoints.loading import Model

_OPENING_WORDS, _FAILURES_IN_A_ROW, _PROMPTS_AT_ONCE = 24, 3, 256


def telling_first(rules: Rules, samples: Sequence[Sample], found: Sequence[Sequence[Site]]) -> list[Sample]:
    """Those with conditions on which the variants differ, each condition in its turn. The key's draw plays no part."""
    spread = {one.equivalents: (one, np.std(one.variants, axis=0)) for one in rules.sets}
    turns: Counter[tuple[Equivalents, int]] = Counter()
    worth = []
    for sites in found:
        rows = (
            (site.equivalents, spread[site.equivalents][0].row_of(site)) for site in sites if site.equivalents in spread
        )
        turns.update(cells := {(name, row) for name, row in rows if row is not None})
        worth.append(-sum(spread[name][1][row] / turns[name, row] for name, row in sorted(cells)))
    return [samples[index] for index in np.argsort(worth, kind="stable").tolist()]


def prompts_from(samples: Sequence[Sample], rules: Rules) -> list[Prompt]:
    """A sample's request. Failing that, a function's first line, or the words that lead up to a set's word."""
    forms = "|".join(re.escape(form) for one in rules.by_equivalents for form in one.forms)
    site = re.compile(rf"\b({forms})\b", re.IGNORECASE)

    def opening(text: str) -> str:
        if rules.settings.kind == "text":
            return " ".join(site.split(text, maxsplit=1)[0].split()[-_OPENING_WORDS:])
        lines = [line.rstrip() for line in text.splitlines()]
        return next((line for line in lines if line.startswith("def ")), lines[0])

    prompts = (Prompt(sample.request or opening(sample.text), bool(sample.request)) for sample in samples)
    return [prompt for prompt in dict.fromkeys(prompts) if prompt.text]


def ask_endpoint(suspect: Suspect, routes: Sequence[str], prompts: Sequence[Prompt], progress: Progress) -> list[str]:
    """An opening is given back with its continuation."""
    replies, failures = [], 0
    for done, prompt in enumerate(prompts):
        progress(Update("Asking", done, len(prompts)))
        wanted = "chat" if prompt.is_request else "completion"
        route = wanted if wanted in routes else routes[0]
        try:
            reply, failures = suspect.ask(prompt.text, route), 0
        except SuspectError as error:
            if isinstance(error, Fatal) or (failures := failures + 1) == min(_FAILURES_IN_A_ROW, len(prompts)):
                raise
        else:
            replies.append(reply if prompt.is_request or route == "chat" or not reply else prompt.text + reply)
    return replies


def ask_model(model: "Model", prompts: Sequence[Prompt], max_tokens: int, progress: Progress) -> list[str]:
    from clmtracing.checkpoints.generation import generate_text

    replies, prompter = [], model.prompter
    for start in range(0, len(prompts), _PROMPTS_AT_ONCE):
        progress(Update("Asking", start, len(prompts)))
        some = prompts[start : start + _PROMPTS_AT_ONCE]
        said = generate_text(
            model, [(prompter.chat if one.is_request else prompter.raw)(one.text) for one in some], max_tokens
        )
        replies += [
            reply if one.is_request or not reply else one.text + reply for one, reply in zip(some, said, strict=True)
        ]
    return replies
