"""Greedy generation, in batches of similar length."""

from collections.abc import Sequence
from itertools import takewhile

import torch

from clmtracing.checkpoints.loading import Model
from clmtracing.watermark.wrappers import Tokens

_BATCH_TOKENS = 8192


def generate(model: Model, prompts: Sequence[Tokens], max_tokens: int) -> list[Tokens]:
    """Each prompt's reply, without the token that ended it."""
    room = max(1, model.context_length - max_tokens)
    prompts = [prompt[-room:] for prompt in prompts]
    waiting = sorted(dict.fromkeys(prompts), key=len, reverse=True)
    replies: dict[Tokens, Tokens] = {}
    while waiting:
        count = max(1, _BATCH_TOKENS // (len(waiting[0]) + max_tokens))
        batch, waiting = waiting[:count], waiting[count:]
        replies.update(zip(batch, _generate_batch(model, batch, max_tokens), strict=True))
    return [replies[prompt] for prompt in prompts]


def generate_text(model: Model, prompts: Sequence[Tokens], max_tokens: int) -> list[str]:
    return [model.prompter.decode(reply) for reply in generate(model, prompts, max_tokens)]


@torch.inference_mode()
def _generate_batch(model: Model, prompts: Sequence[Tokens], max_tokens: int) -> list[Tokens]:
    width = max(map(len, prompts))
    tokens = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device)
    output = model.network.generate(input_ids=tokens, attention_mask=mask, max_new_tokens=max_tokens)
    return [tuple(takewhile(lambda token: token not in model.stop_tokens, row)) for row in output[:, width:].tolist()]
