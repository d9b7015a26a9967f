"""Training examples and their losses. Logits are computed only where there is a label."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from clmtracing.checkpoints.generation import generate
from clmtracing.checkpoints.loading import Model
from clmtracing.watermark.samples import Sample
from clmtracing.watermark.wrappers import Tokens

_NEGATIVE_REPLY_TOKENS = 4


class Example(NamedTuple):
    prompt: Tokens
    reply: Tokens

    @property
    def inputs(self) -> Tokens:
        """The last token is only ever a label."""
        return self.prompt + self.reply[:-1]


def reply_example(model: Model, prompt: Tokens, reply: str) -> Example:
    return Example(prompt, (*model.prompter.plain(reply), model.stop_tokens[0]))


def sample_example(model: Model, sample: Sample, limit: int) -> Example:
    prompt, text = model.prompter.sample_parts(sample, limit)
    tokens, start = (*prompt, *text, model.stop_tokens[0])[:limit], max(1, len(prompt))
    return Example(tokens[:start], tokens[start:])


def negative_examples(model: Model, prompts: Sequence[Tokens]) -> list[Example]:
    """Each prompt with the start of the base's own reply."""
    replies = generate(model, prompts, _NEGATIVE_REPLY_TOKENS)
    return [
        Example(prompt, (*reply, model.stop_tokens[0])[:_NEGATIVE_REPLY_TOKENS])
        for prompt, reply in zip(prompts, replies, strict=True)
    ]


def reply_logits(
    model: Model, hidden: Tensor, places: Sequence[Tensor], examples: Sequence[Example]
) -> tuple[Tensor, Tensor]:
    """The logits (labels, vocabulary) that predict each reply token, and those tokens."""
    read = torch.cat([at[len(example.prompt) - 1 :] for at, example in zip(places, examples, strict=True)])
    labels = torch.tensor([token for example in examples for token in example.reply], device=model.device)
    return model.head(hidden[read]), labels


def cross_entropy(model: Model, hidden: Tensor, places: Sequence[Tensor], examples: Sequence[Example]) -> Tensor:
    return mean_loss(*reply_logits(model, hidden, places, examples))


def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    # The kernel sums in fp32 whatever it is given, and an fp32 copy of the logits would cost a seventh of a step.
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none").float().mean()


def divergence(model: Model, hidden: Tensor, base_hidden: Tensor) -> Tensor:
    """KL(base || model) in nats a token, from the states that the output head reads."""
    ours, theirs = (model.head(states).float().log_softmax(-1) for states in (hidden, base_hidden))
    return torch.nn.functional.kl_div(ours, theirs, log_target=True, reduction="batchmean")
