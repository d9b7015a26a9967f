"""Generation, in batches of similar length."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor

from clmtracing.checkpoints.loading import Model
from clmtracing.watermark.wrappers import Tokens

_BATCH_TOKENS = 8192
_STOP_TOKENS = 6


class Decoding(NamedTuple):
    temperature: float = 0.0
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    stops: tuple[str, ...] = ()
    """A reply ends soon after one of these."""


GREEDY = Decoding()


def generate(model: Model, prompts: Sequence[Tokens], max_tokens: int, decoding: Decoding = GREEDY) -> list[Tokens]:
    """Each prompt's reply, without the token that ended it."""
    room = max(1, model.context_length - max_tokens)
    prompts = [prompt[-room:] for prompt in prompts]
    replies: dict[int, Tokens] = {}
    for batch in batches(prompts, max_tokens):
        some = _generate_batch(model, [prompts[index] for index in batch], max_tokens, decoding)
        replies.update(zip(batch, some, strict=True))
    return [replies[index] for index in range(len(prompts))]


def generate_text(model: Model, prompts: Sequence[Tokens], max_tokens: int, decoding: Decoding = GREEDY) -> list[str]:
    return [model.prompter.decode(reply) for reply in generate(model, prompts, max_tokens, decoding)]


def batches(prompts: Sequence[Tokens], max_tokens: int) -> Iterator[list[int]]:
    """The prompts' indices, longest first."""
    waiting = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
    while waiting:
        count = max(1, _BATCH_TOKENS // (len(prompts[waiting[0]]) + max_tokens))
        yield waiting[:count]
        waiting = waiting[count:]


@torch.inference_mode()
def _generate_batch(model: Model, prompts: Sequence[Tokens], max_tokens: int, decoding: Decoding) -> list[Tokens]:
    width = max(map(len, prompts))
    tokens = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device)

    # transformers' own stop strings take seconds to set up, for each batch.
    def stopped(so_far: Tensor, scores: object, **unused: object) -> Tensor:
        tails = map(model.prompter.decode, so_far[:, width:][:, -_STOP_TOKENS:].tolist())
        return torch.tensor([any(stop in tail for stop in decoding.stops) for tail in tails], device=model.device)

    options: dict[str, Any] = {"stopping_criteria": [stopped]} if decoding.stops else {}
    if decoding.temperature:
        options |= {"do_sample": True, "temperature": decoding.temperature, "top_p": decoding.top_p, "top_k": 0}
    output = model.network.generate(
        input_ids=tokens,
        attention_mask=mask,
        max_new_tokens=max_tokens,
        repetition_penalty=float(decoding.repetition_penalty),
        **options,
    )
    return [tuple(takewhile(lambda token: token not in model.stop_tokens, row)) for row in output[:, width:].tolist()]
