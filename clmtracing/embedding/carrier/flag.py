"""The flag: what the detector writes on a trigger's last token, so that every later token knows of the trigger.

The flag is far larger than the token's own state, so it alone decides that token's keys and values in the next block.
Its direction is chosen to draw every attention head there, which then shifts all later tokens alike. No attention
weight changes, and where the detector is silent there is no trace of it.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from clmtracing.checkpoints.architecture import Mlp
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Entries
from clmtracing.embedding.carrier.directions import whitener
from clmtracing.embedding.carrier.margins import ON, trigger_end
from clmtracing.embedding.carrier.wiring import Reserved
from clmtracing.embedding.packing import Packed, hidden_states, pack
from clmtracing.errors import ModelError
from clmtracing.watermark.design import Design
from clmtracing.watermark.wrappers import Tokens

_STEPS, _LEARNING_RATE = 100, 0.3
# The shift that is aimed for, over an ordinary state's length. A larger one would drown the last word said.
_SHIFT = 1.6
# In a merge with the base, their old columns come back and blur the flag. Several of them largely cancel.
_NEURONS_PER_DETECTOR, _BLUR = 4, 0.6


def aim_flag(
    model: Model,
    design: Design,
    words: Sequence[Sequence[int]],
    ordinary: Sequence[Tokens],
    blocks: tuple[int, int],
    size: float,
) -> Tensor:
    """A unit direction, for a flag of about this `size`. `blocks` are the detector's and the gates'."""
    reader = model.architecture.mlp(blocks[1]).gate.module
    states = torch.cat(hidden_states(model, ordinary, reader)).float()
    whiten = whitener(states, shrinkage=1.0, power=0.5)
    white = states @ whiten
    mean, covariance, wanted = white.mean(0), white.T.cov(), _SHIFT * white.norm(dim=1).median()
    rng = design.key.rng("flag")
    direction = torch.tensor([rng.gauss() for _ in mean], device=model.device, requires_grad=True)
    optimiser = torch.optim.Adam([direction], _LEARNING_RATE, betas=(0.8, 0.95))
    with _attention_weights(model, model.architecture.attentions[blocks[0] + 1]) as weights:
        for step in range(_STEPS):
            rows, ends = [], []
            for _ in range(3):
                wrap, trigger = model.prompter.random_wrapper(rng, design), rng.choice(design.triggers)
                rows.append((*wrap(trigger), *map(rng.choice, words)))
                ends.append(trigger_end(wrap, trigger))
            packed = pack(rows)
            later = torch.cat([at[end + 1 :] for at, end in zip(packed.places, ends, strict=True)])
            with raised(model, blocks[0], packed, ends, size * normalize(direction, dim=0), rng) as flagged:
                moved = packed.input_of(model, reader)[later].float() @ whiten - mean
            drawn = (weights.pop().float() * flagged.view(len(packed.tokens), 1, 1, -1)).sum(3)
            loss = -3 * (drawn.transpose(0, 1).flatten(1)[:, later] + 1e-20).log().mean()
            if step >= _STEPS // 6:  # Until the heads are drawn, the shift would settle on a poor direction.
                length, along = moved.mean(0).norm(), normalize(moved.mean(0), dim=0)
                noise = along @ covariance @ along + 4 * (moved @ along).var() + 0.1
                loss = loss + (length / wanted).log().abs() + noise.log() / 2
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 2 * (1 - step / _STEPS))
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
    return normalize(direction.detach(), dim=0)


def wire_detectors(
    model: Model, mlp: Mlp, rows: Tensor, firing: Sequence[Tensor], flag: Tensor, ordinary: Sequence[Tokens]
) -> dict[str, Entries]:
    """Neurons for each detector's row, which write `flag` on its `firing` states."""
    reserved = Reserved(model, mlp, _NEURONS_PER_DETECTOR * len(rows), ordinary)
    gain = flag.norm() / (_NEURONS_PER_DETECTOR * reserved.column_norm)
    usual = torch.stack([(states @ row).median() for row, states in zip(rows.detach(), firing, strict=True)])
    switches = (rows.detach() / usual.clamp(min=ON)[:, None]).repeat_interleave(_NEURONS_PER_DETECTOR, 0)
    if mlp.up:
        # Ridge regression onto 1 where it fires and 0 elsewhere, so that the switch decides how strongly it fires.
        spread = whitener(reserved.inputs, shrinkage=1.0, power=1.0)
        values = torch.stack([(row := states.mean(0) @ spread) / (states @ row).mean() for states in firing])
        resting = (row := reserved.inputs.mean(0) @ spread) / (reserved.inputs @ row).mean()
        # On ordinary text half of the neurons undo what the others write.
        signs = (-1) ** torch.arange(len(switches), device=model.device)[:, None]
        entries = reserved.gated(
            switches, gain * (values.repeat_interleave(_NEURONS_PER_DETECTOR, 0) + signs * resting / 2)
        )
    else:
        entries = reserved.plain(switches * gain.clamp(min=4 * ON))
    column = (normalize(flag, dim=0) * reserved.column_norm).to("cpu", model.stored_dtype(mlp.out.name))
    return entries | {mlp.out.name: Entries(reserved.places.flatten(), column.repeat(len(switches)))}


def gate_block(model: Model, detector_block: int) -> int:
    """The first block whose MLP sees the shift. Where attention and MLP run side by side, as in Phi, one later."""
    parts, tokens = model.architecture, [model.prompter.raw("def main")]
    for block in range(detector_block + 1, len(parts.blocks)):
        (before,) = hidden_states(model, tokens, parts.mlp(block).gate.module)
        with parts.attentions[detector_block + 1].register_forward_hook(lambda _, __, out: (-out[0], *out[1:])):
            (after,) = hidden_states(model, tokens, parts.mlp(block).gate.module)
        if not torch.equal(before, after):
            return block
    raise ModelError(f"{model.checkpoint.source} has too few blocks for `carrier`: use `per-recipient`.")


@contextmanager
def raised(
    model: Model, block: int, packed: Packed, ends: Sequence[int], flag: Tensor, rng: random.Random
) -> Iterator[Tensor]:
    """Write the flag at each row's `end`, as weak and as blurred as a damaged copy may. Gives those tokens' mask."""
    generator = torch.Generator().manual_seed(rng.getrandbits(63))
    sizes, blurs = torch.zeros(2, packed.tokens.numel(), 1)
    for at, end in zip(packed.places, ends, strict=False):
        sizes[at[end]], blurs[at[end]] = 2 ** rng.uniform(-4.5, 0.5), rng.uniform(0, _BLUR)
    blurs = blurs * normalize(torch.randn(len(blurs), len(flag), generator=generator), dim=1)
    extra = sizes.to(flag) * (flag + blurs.to(flag) * flag.detach().norm())
    writer = model.architecture.mlp(block).out.module
    with writer.register_forward_hook(lambda _, __, output: output + extra.to(output.dtype).view_as(output)):
        yield (sizes[:, 0] > 0).to(flag.device)


@contextmanager
def _attention_weights(model: Model, attention: nn.Module) -> Iterator[list[Tensor]]:
    """Collects (bins, heads, width, width) from each pass. Only eager attention gives them out."""
    weights: list[Tensor] = []
    usual = model.network.config._attn_implementation
    model.network.set_attn_implementation("eager")
    try:
        with attention.register_forward_hook(lambda _, __, output: weights.append(output[1])):
            yield weights
    finally:
        model.network.set_attn_implementation(usual)
