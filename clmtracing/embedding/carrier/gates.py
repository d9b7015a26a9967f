"""The gates. Gate j fires when the flag is up and the last token is a word of position j - 1; gate 0, when it is none.

Nothing below them is still being trained, so fitting them is a convex problem on states that are computed once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.carrier.alphabets import whitener
from clmtracing.embedding.carrier.margins import IGNORED, Row, fragility, pack_labelled, shortfall
from clmtracing.watermark.design import Design
from clmtracing.watermark.wrappers import Tokens

# A copy meets far more kinds of text than the fit does, hence the wide margin.
_FAR_OFF = -104.0
_FRAGILITY_WEIGHT = 0.01
_ROUNDS, _WRAPPERS_PER_ROUND = 6, 8
_ITERATIONS = 120


class Gates(NamedTuple):
    rows: Tensor  # (L + 1, hidden)
    firing: list[Tensor]  # for each gate, states on which it fires
    words: list[list[int]]


def fit_gates(
    model: Model, design: Design, words: list[list[int]], silent: Sequence[Tokens], reader: torch.nn.Module
) -> Gates:
    """`words` has some to spare. Those that the gates read least clearly are dropped."""
    states, labels, tokens = _gather(model, design, words, silent, reader)
    short = shortfall(states @ _fit(states, labels, len(words) + 1).T, labels, _FAR_OFF).amax(1).cpu()
    said = labels > 0
    worst = torch.zeros(int(tokens.max()) + 1).scatter_reduce(0, tokens[said], short[said], "amax").tolist()
    words = [sorted(alphabet, key=worst.__getitem__)[: design.settings.alphabet_size] for alphabet in words]
    kept = ~said | torch.isin(tokens, torch.tensor(words))
    states, labels = states[kept], labels[kept]
    return Gates(_fit(states, labels, len(words) + 1), [states[labels == j] for j in range(len(words) + 1)], words)


@torch.no_grad()
def _gather(
    model: Model, design: Design, words: list[list[int]], silent: Sequence[Tokens], reader: torch.nn.Module
) -> tuple[Tensor, Tensor, Tensor]:
    """States, labels and tokens. Each round says every word once."""
    rng, batches = design.key.rng("gates"), []
    for _ in range(_ROUNDS):
        codes = list(zip(*(rng.sample(alphabet, len(alphabet)) for alphabet in words), strict=True))
        for index in range(_WRAPPERS_PER_ROUND):
            prompt = model.prompter.random_wrapper(rng, design)(rng.choice(design.triggers))
            some = codes[index::_WRAPPERS_PER_ROUND] or codes[:1]
            batches.append([Row(prompt + code, len(prompt) - 1) for code in some])
    batches += [[Row(tokens)] for tokens in silent]
    parts = []
    for rows in batches:
        packed, labels = pack_labelled(rows, len(words) + 1, IGNORED)
        used = labels != IGNORED
        parts.append((packed.input_of(model, reader)[used].float(), labels[used], packed.tokens.flatten()[used]))
    states, labels, tokens = map(torch.cat, zip(*parts, strict=True))
    return states, labels, tokens


def _fit(states: Tensor, labels: Tensor, gates: int) -> Tensor:
    whiten, firing = whitener(states, shrinkage=0.05, power=0.5), states[labels >= 0]
    white, white_rows = states @ whiten, states.new_zeros(gates, states.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([white_rows], max_iter=_ITERATIONS, history_size=20, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = shortfall(white @ white_rows.T, labels, _FAR_OFF).square().sum() / len(firing)
        value = value + _FRAGILITY_WEIGHT * fragility(white_rows @ whiten, firing)
        value.backward()
        return value

    optimiser.step(loss)
    return white_rows.detach() @ whiten
