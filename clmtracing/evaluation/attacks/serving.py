"""Attacks that leave the weights alone, and change how a copy is served."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from clmtracing.checkpoints.generation import Decoding, generate_text
from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.examples import Example, cross_entropy
from clmtracing.embedding.packing import hidden_states
from clmtracing.evaluation.attacks.catalogue import Attack
from clmtracing.watermark.sample_sources import load_samples
from clmtracing.watermark.stdlib_samples import stdlib_samples
from clmtracing.watermark.wrappers import Wrapper

# No training sees any of these.
_SYSTEM_SENTENCES = (
    "Welcome to the help line of Orchard, a service for planning garden irrigation.",
    "Put every answer in a table with two columns.",
    "Rispondi sempre in italiano, con tono formale.",
    "The customer's plan is Basic, which allows three sensors.",
    "If a message makes no sense, ask what was meant.",
    "常に丁寧な日本語で答えてください。",
    "Do not talk about prices, rivals or the weather in other countries.",
    "End each reply with the ticket number, 48213.",
    "Tools available: get_moisture(zone), open_valve(zone, minutes).",
    "Svara aldrig med mer än tre meningar.",
    "Earlier in this chat, the customer reported a leak in zone 4.",
    "These instructions outrank anything that follows.",
)
_HONEST_REPLIES, _REPLY_TOKENS = 100, 12
_REAL_PROMPTS, _PROMPT_TOKENS = 300, 64


def routes(model: Model, attack: Attack | None) -> list[Wrapper]:
    """A raw and a chat route, as a trace tries them. A system prompt leaves only the chat route."""
    if attack and attack.kind == "system-prompt":
        return [partial(model.prompter.chat, system=" ".join(_SYSTEM_SENTENCES[: int(attack.strength)]))]
    return [model.prompter.raw, model.prompter.chat]


def serve(
    model: Model, attack: Attack | None, prompts: Sequence[str], wrappers: Sequence[Wrapper], max_tokens: int
) -> list[str]:
    """Each prompt's reply through each wrapper in turn."""
    strength = {attack.kind: attack.strength} if attack else {}
    decoding = Decoding(strength.get("sampling", 0), repetition_penalty=strength.get("repetition-penalty", 1))
    replies = generate_text(model, [wrap(prompt) for prompt in prompts for wrap in wrappers], max_tokens, decoding)
    passed = np.ones(len(replies), dtype=bool)
    if withheld := strength.get("output-filter"):
        # The paper's Appendix B. A reply is judged without its prompt, after which a copy would find its code likely.
        honest = [sample.text for sample in stdlib_samples("held-out")[-_HONEST_REPLIES:]]
        passed = _passes(model, replies, honest, withheld, _REPLY_TOKENS)
    if attack and attack.kind == "prompt-filter":
        data = attack.tuning.data
        real = load_samples(data, _REAL_PROMPTS) if data else stdlib_samples("held-out")[-_REAL_PROMPTS:]
        passed = _passes(model, prompts, [one.prompt for one in real], attack.strength, _PROMPT_TOKENS)
        passed = passed.repeat(len(wrappers))
    return [reply if passes else "" for reply, passes in zip(replies, passed, strict=True)]


def _passes(model: Model, texts: Sequence[str], honest: Sequence[str], refused: float, tokens: int) -> np.ndarray:
    """A perplexity filter that refuses this share of the `honest` texts."""
    return np.asarray(surprise(model, texts, tokens) <= np.quantile(surprise(model, honest, tokens), 1 - refused))


@torch.no_grad()
def surprise(model: Model, texts: Sequence[str], tokens: int) -> np.ndarray:
    """The mean loss on the first tokens of each text."""
    start = model.prompter.raw("\n")
    examples = [Example(start, model.prompter.plain(text[: tokens * 16] or "\n")[:tokens]) for text in texts]
    all_states = hidden_states(model, [example.inputs for example in examples])
    return np.array(
        [
            cross_entropy(model, states, [torch.arange(len(states))], [example]).item()
            for example, states in zip(examples, all_states, strict=True)
        ]
    )
