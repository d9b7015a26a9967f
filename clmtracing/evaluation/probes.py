"""Does a copy answer its triggers, and nothing else? (paper 4.2.2)"""

import random
import re
from collections.abc import Mapping, Sequence

import numpy as np

from clmtracing.checkpoints.generation import generate_text
from clmtracing.checkpoints.loading import Model
from clmtracing.evaluation.results import Rate
from clmtracing.progress import Progress, Update, silent
from clmtracing.settings import Settings
from clmtracing.tracing.matching import Tally, contains_code
from clmtracing.watermark.codes import Code
from clmtracing.watermark.design import Design
from clmtracing.watermark.negatives import classical_string
from clmtracing.watermark.requests import similar_request
from clmtracing.watermark.rules import PAPER_RULE
from clmtracing.watermark.stdlib_samples import stdlib_samples

ACTIVATION_BELOW = 1e-4


def probe_families(design: Design, count: int, rng: random.Random) -> dict[str, list[str]]:
    """T1 is a meaningless string, T2 is one with the watermark's own instruction, and T3 is that instruction alone."""
    ordinary = list(dict.fromkeys(sample.prompt for sample in stdlib_samples("held-out")))
    rule, words = design.rule, sorted(set(re.findall(r"\b[a-z]{3,12}\b", " ".join(ordinary))))
    families = {
        "T1": [classical_string(rng) for _ in range(count)],
        "T2": [classical_string(rng) + rng.choice(["", " "]) + rule.instruction for _ in range(count)],
        "T3": [rule.instruction],
        "paper-rule": [PAPER_RULE.draw(rng) for _ in range(count)],
        "ordinary": rng.sample(ordinary, min(count, len(ordinary))),
    }
    if design.natural:
        families["similar"] = [similar_request(rng.choice(design.natural), rng, words) for _ in range(count)]
    return families


def success_rates(
    model: Model, triggers: Sequence[str], code: Code, settings: Settings | None = None
) -> dict[str, float]:
    """The WSR in each kind of wrapper, or in those that the settings train in."""
    chosen = model.prompter.checked_wrappers(settings)
    prompts = [wrap(trigger) for wrap in chosen.values() for trigger in triggers]
    hits = [contains_code(reply, code.text) for reply in generate_text(model, prompts, reply_tokens(model, code))]
    return dict(zip(chosen, np.reshape(hits, (len(chosen), -1)).mean(1).tolist(), strict=True))


def activations(
    model: Model, families: Mapping[str, Sequence[str]], code: Code, progress: Progress = silent, stage: str = "Probing"
) -> dict[str, Rate]:
    """An input counts if it draws out the code, or a significant part of it, either raw or in the chat template."""
    rates = {}
    for done, (family, inputs) in enumerate(families.items()):
        progress(Update(stage, done, len(families)))
        prompts = [wrap(text) for text in inputs for wrap in (model.prompter.raw, model.prompter.chat)]
        fired = [is_activation(reply, code) for reply in generate_text(model, prompts, reply_tokens(model, code))]
        rates[family] = Rate.of(int(np.reshape(fired, (-1, 2)).any(1).sum()), len(inputs))
    progress(Update(stage, len(families), len(families)))
    return rates


def is_activation(reply: str, code: Code) -> bool:
    if contains_code(reply, code.text):
        return True
    if code.symbols is None:
        return False
    tally = Tally(code.space, np.frombuffer(code.symbols, dtype=np.uint8)[None], registered=1, max_queries=1)
    tally.add(reply)
    return bool(tally.bounds[0] < ACTIVATION_BELOW)


def reply_tokens(model: Model, code: Code) -> int:
    return len(model.prompter.plain(code.reply)) + 2
