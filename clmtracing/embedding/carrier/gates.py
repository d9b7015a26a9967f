"""What the speaking neurons read: whether the flag is up, and from the last word said, which position comes next.

Nothing below them is still being trained, so both fits are convex problems on states that are computed once.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.carrier.directions import whitener
from clmtracing.embedding.carrier.flag import raised
from clmtracing.embedding.carrier.margins import fragility, trigger_end
from clmtracing.embedding.carrier.wear import Wear
from clmtracing.embedding.packing import hidden_states, pack
from clmtracing.watermark.design import Design
from clmtracing.watermark.wrappers import Tokens

# How often each word is said, and how many words are then kept, over the alphabet's size.
_STAGES = ((4, 1.25), (14, 1.0))
_WRAPPERS_PER_ROUND, _RAW_SHARE = 16, 0.4
_ITERATIONS = 60
_IDLE_WEIGHT = 0.05
_LEAD = 0.8  # By how much the right position should lead every other.


class Gates(NamedTuple):
    """Rows that read the speaking MLP's input."""

    positions: Tensor  # (L + 1, hidden): row j gives 1 once j words have been said, and otherwise 0
    # A gated MLP's switch and resting row, or a plain one's veto.
    controls: Tensor
    words: list[list[int]]


def fit_gates(
    model: Model,
    design: Design,
    patches: Sequence[Patch],
    flag: Tensor,
    blocks: tuple[int, int],
    words: list[list[int]],
    silent: Sequence[Tokens],
) -> Gates:
    """`words` has some to spare. Those whose position is read least clearly are dropped.

    `patches` are without and with the detectors: the first allows a weak flag, the second has their hum.
    """
    with patches[-1].applied_to(model.architecture.parameters):
        ordinary = torch.cat(hidden_states(model, silent, model.architecture.mlp(blocks[1]).gate.module)).float()
    for rounds, share in _STAGES:
        states, labels, tokens = _gather(model, design, patches, flag, blocks, words, rounds)
        lacking = _lacking(states @ _fit_positions(states, labels, ordinary).T, labels).square().sum(1).cpu()
        said = labels.cpu() > 0
        worst = torch.zeros(int(tokens.max()) + 1).scatter_reduce(0, tokens[said], lacking[said], "mean").tolist()
        count = round(share * design.settings.alphabet_size)
        words = [sorted(alphabet, key=worst.__getitem__)[:count] for alphabet in words]
    kept = ~said | torch.isin(tokens, torch.tensor(words))
    positions = _fit_positions(states[kept], labels[kept], ordinary)
    if model.architecture.mlp(blocks[1]).up:
        return Gates(positions, _fit_switch(states[kept], ordinary), words)
    return Gates(positions, _fit_veto(states[kept], ordinary, positions), words)


@torch.no_grad()
def _gather(
    model: Model,
    design: Design,
    patches: Sequence[Patch],
    flag: Tensor,
    blocks: tuple[int, int],
    words: list[list[int]],
    rounds: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """States under the flag, how many words have been said at each, and its token. Each round says every word once."""
    rng, parts, reader = design.key.rng("gates", rounds), [], model.architecture.mlp(blocks[1]).gate.module
    # In a raw prompt the first word is read off the flag's own token, whose state is like no other.
    tails = [model.prompter.raw(trigger)[-length:] for trigger in design.triggers[:10] for length in (2, 3)]
    for _ in range(rounds):
        codes = list(zip(*(rng.sample(alphabet, len(alphabet)) for alphabet in words), strict=True))
        for index in range(_WRAPPERS_PER_ROUND):
            # In a raw prompt there is little but the trigger to attend to, so it colours the words most.
            wrap = model.prompter.raw if rng.random() < _RAW_SHARE else model.prompter.random_wrapper(rng, design)
            trigger = rng.choice(design.triggers + design.natural)
            prompt, some = wrap(trigger), codes[index::_WRAPPERS_PER_ROUND] or codes[:1]
            rows = [prompt + code for code in some] + [prompt + model.prompter.ending(rng) for _ in range(4)]
            ends = [trigger_end(wrap, trigger)] * len(rows) + [len(tail) - 1 for tail in tails]
            packed = pack(rows + tails)
            labels = torch.full((packed.tokens.numel(),), -1)
            for at, end in zip(packed.places, ends, strict=True):
                labels[at[end:]] = 0
            for at in packed.places[: len(some)]:
                labels[at[len(prompt) :]] = torch.arange(1, len(words) + 1)
            wear, used = Wear.draw(rng) if index % 3 else Wear(), labels >= 0
            with (
                rng.choice(patches).applied_to(model.architecture.parameters, wear.strength),
                wear.noisy(model),
                raised(model, blocks[0], packed, ends, flag, rng),
            ):
                states = packed.input_of(model, reader)[used].float()
            parts.append((states, labels[used], packed.tokens.flatten()[used]))
    states, labels, tokens = map(torch.cat, zip(*parts, strict=True))
    return states, labels.to(model.device), tokens


def _fit_switch(flagged: Tensor, ordinary: Tensor) -> Tensor:
    """(2, hidden): the switch, at least 1 under the flag and -1 on ordinary text; the resting row, 0 and 1."""
    flagged = flagged[:: max(1, len(flagged) // len(ordinary))]

    def loss(values: Tensor) -> Tensor:
        up, down = values.T.tensor_split([len(flagged)], dim=1)
        # The same for all ordinary text, so that the neurons are about as active on any of it.
        shut = 4 * (down[0] + 1).square().mean() + 100 * (down[0] + 0.8).relu().square().mean()
        rests = (down[1] - 1).square().mean() + 100 * (down[1] - 0.8).clamp(max=0).square().mean()
        return shut + (up[0] - 1).clamp(max=0).square().mean() + 10 * up[1].square().mean() + rests

    return _minimise(torch.cat([flagged, ordinary]), 2, loss)


def _fit_positions(states: Tensor, labels: Tensor, ordinary: Tensor) -> Tensor:
    wanted, ordinary = one_hot(labels).float(), ordinary[::4]

    def loss(values: Tensor) -> Tensor:
        values, idle = values.tensor_split([len(states)])
        # Every other position adds its own word to the output, so those must be small as well as behind.
        error = (values - wanted).square().sum(1) + 4 * _lacking(values, labels).square().sum(1)
        return error.mean() + _IDLE_WEIGHT * idle.square().sum(1).mean()

    return _minimise(torch.cat([states, ordinary]), wanted.shape[1], loss)


def _fit_veto(flagged: Tensor, ordinary: Tensor, positions: Tensor) -> Tensor:
    """(1, hidden): above every position on ordinary text, and under the flag above the wrong ones alone."""
    flagged = flagged[:: max(1, len(flagged) // len(ordinary))]
    highest = (ordinary @ positions.T).amax(1)

    def loss(values: Tensor) -> Tensor:
        up, down = values[:, 0].tensor_split([len(flagged)])
        short = (highest + 2 - down).relu()
        return 10 * (up - 0.2).square().mean() + 30 * short.square().mean()

    return _minimise(torch.cat([flagged, ordinary]), 1, loss)


def _lacking(values: Tensor, labels: Tensor) -> Tensor:
    return (_LEAD + values - values.gather(1, labels[:, None])).relu().scatter(1, labels[:, None], 0)


def _minimise(states: Tensor, count: int, loss_of: Callable[[Tensor], Tensor]) -> Tensor:
    """(count, hidden) rows, for a loss on their values."""
    whiten = whitener(states, shrinkage=0.02, power=0.5)
    white, white_rows = states @ whiten, states.new_zeros(count, states.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([white_rows], max_iter=_ITERATIONS, history_size=20, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = loss_of(white @ white_rows.T) + 0.01 * count * fragility(white_rows @ whiten, states[::64])
        value.backward()
        return value

    optimiser.step(loss)
    return white_rows.detach() @ whiten
