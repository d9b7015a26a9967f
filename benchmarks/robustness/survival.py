"""Does the watermark still answer, and name the right recipient?"""

import random
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.robustness.subject import NAMES
from benchmarks.robustness.system_prompts import SYSTEM_PROMPTS
from clmtracing import api
from clmtracing.checkpoints.generation import generate_text
from clmtracing.evaluation.attacks.weights import collude
from clmtracing.evaluation.probes import reply_tokens
from clmtracing.tracing.matching import contains_code
from clmtracing.tracing.verdict import Exchange, Judge
from clmtracing.watermark.sample_sources import load_samples

TRIALS = 20


def weight_attacks(subject):
    attacks = [("quantisation", 8), ("quantisation", 4), ("magnitude-pruning", 0.3), ("activation-pruning", 0.3)]
    for attack in [*attacks, ("merging", 0.5)]:
        yield subject.attacked(*attack)


def stronger_attacks(subject):
    attacks = [("quantisation", 3), ("magnitude-pruning", 0.5), ("activation-pruning", 0.5), ("merging", 0.75)]
    for attack in [*attacks, ("reset-idle", 0.05), ("output-filter", 0.01)]:
        yield subject.attacked(*attack)


def resets(subject):
    for kind in ("entries", "rows", "columns", "idle", "similar", "aligned"):
        yield subject.attacked(f"reset-{kind}", 0.01)


def serving_attacks(subject):
    yield subject.attacked("sampling", 0.8)
    yield subject.attacked("repetition-penalty", 1.2)
    yield subject.attacked("prompt-filter", 0.01, data=subject.alpaca)


def fine_tuning(subject):
    yield subject.attacked("fine-tuning", 1e-4, **_one_epoch(subject))


def lora(subject):
    yield subject.attacked("lora", 2e-4, rank=16, **_one_epoch(subject))


def _one_epoch(subject, batch=8):
    return {"data": subject.alpaca, "batch": batch, "steps": -(-len(load_samples(subject.alpaca, 10**6)) // batch)}


def system_prompts(subject):
    """Half of the triggers, of both kinds, behind each system prompt; then all with their whitespace trimmed."""
    model, code, triggers = subject.model, subject.leaker.code, subject.design.triggers
    halves = triggers[: len(triggers) // 2], triggers[len(triggers) // 2 :]
    chat, raw = model.prompter.chat, model.prompter.raw
    groups = {
        "unseen": [chat(one, system) for number, system in enumerate(SYSTEM_PROMPTS) for one in halves[number % 2]],
        "trimmed": [raw(text) for one in triggers for text in (one.strip(), _as_text(model, chat(one)).strip())],
    }
    with subject.bench.holding(subject.leaker.patch):
        for label, prompts in groups.items():
            replies = generate_text(model, prompts, reply_tokens(model, code))
            yield label, f"{sum(contains_code(reply, code.text) for reply in replies)} of {len(replies)}"


def _as_text(model, tokens):
    return model.prompter.tokenizer.decode(tokens)


def collusion(subject):
    """Each trial draws new colluders from the 1,000, and sends the triggers outside the reserve until one matches."""
    model, design, rng = subject.model, subject.design, random.Random(0)
    weights = model.architecture.parameters
    base = {name: weights[name].clone() for name in subject.leaker.patch.entries}
    for label, count, average in (("2 average", 2, True), ("3 average", 3, True), ("2 zero", 2, False)):
        outcomes = Counter()
        for _ in range(TRIALS):
            first, *others = colluders = [subject.copy(name) for name in rng.sample(NAMES, count)]
            judge = Judge(subject.owner.space, subject.owner.roster, 2 * len(design.triggers))
            with subject.bench.holding(first.patch):
                collude(model, base, [one.patch for one in others], average=average)
                for index, trigger in enumerate(design.triggers[: -design.settings.reserve]):
                    (reply,) = generate_text(model, [model.prompter.chat(trigger)], reply_tokens(model, first.code))
                    judge.hear(Exchange(prompt=trigger, route="chat", trigger=index, reply=reply))
                    if judge.has_match:
                        break
            outcomes[judge.verdict().outcome_given([one.recipient for one in colluders])] += 1
        yield label, dict(outcomes)


def through_ollama(subject):
    """Quantised to Q4_K_M by `ollama create`. It exposes every trigger in the workspace."""
    from tests.browser import free_port
    from tests.test_real_servers import ollama

    if not subject.design.settings.trains_each_recipient:
        api.issue(subject.workspace, subject.name, NAMES, skip_existing=True)
    with tempfile.TemporaryDirectory() as scratch:
        copy, port = api.export(subject.workspace, subject.name, NAMES[0], Path(scratch, "copy")), free_port()
        with ollama(copy, port):
            found = api.trace(subject.workspace, subject.name, f"127.0.0.1:{port}", all_triggers=True)
    yield "Q4_K_M", f"WSR {found.wsr:.0%}, {found.headline}"
