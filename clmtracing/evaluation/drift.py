"""How far a patch moves a model's ordinary predictions."""

import torch

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.examples import divergence
from clmtracing.embedding.packing import hidden_states
from clmtracing.watermark.stdlib_samples import stdlib_samples

_TOKENS = 128


def held_out_kl(model: Model, patch: Patch, count: int = 32) -> float:
    """KL(base || copy) in nats a token, on standard-library code and requests that no training sees."""
    sequences = [model.prompter.sample(sample, _TOKENS) for sample in stdlib_samples("held-out")[:count]]
    before = hidden_states(model, sequences)
    with patch.applied_to(model.architecture.parameters):
        after = hidden_states(model, sequences)
    with torch.no_grad():
        total = sum(
            divergence(model, ours, theirs).item() * len(ours) for ours, theirs in zip(after, before, strict=True)
        )
    return total / sum(map(len, sequences))
