"""The quick measures of harm: how far a model's ordinary predictions have moved from the base's."""

import math
from collections.abc import Sequence

import torch
from torch.nn.functional import kl_div, nll_loss

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.packing import hidden_states
from clmtracing.evaluation.results import Drift
from clmtracing.watermark.samples import Sample
from clmtracing.watermark.stdlib_samples import stdlib_samples

_TOKENS = 128


class DriftMeter:
    """Made while the model is the base; `measure` compares whatever it has become since."""

    def __init__(self, model: Model, samples: Sequence[Sample]) -> None:
        self._model = model
        self._texts = [model.prompter.sample(sample, _TOKENS) for sample in samples]
        self._base = [model.head(states[:-1]).cpu() for states in hidden_states(model, self._texts)]

    @torch.no_grad()
    def measure(self) -> Drift:
        model, sums = self._model, torch.zeros(4)
        for text, states, logits in zip(self._texts, hidden_states(model, self._texts), self._base, strict=True):
            ours, base = (one.to(model.device).float().log_softmax(1) for one in (model.head(states[:-1]), logits))
            labels = torch.tensor(text[1:], device=model.device)
            kl = kl_div(ours, base, log_target=True, reduction="sum")
            losses = (nll_loss(one, labels, reduction="sum") for one in (ours, base))
            sums += torch.stack([kl, (ours.argmax(1) == base.argmax(1)).sum(), *losses]).cpu()
        # A wrecked model can overflow, and JSON has no infinity.
        kl, agreement, loss, base_loss = (sums / sum(map(len, self._base))).nan_to_num(99).clamp(0, 99).tolist()
        return Drift(kl=kl, top1_agreement=agreement, perplexity=math.exp(loss), base_perplexity=math.exp(base_loss))


def held_out_kl(model: Model, patch: Patch, count: int = 16) -> float:
    """KL(base || copy) in nats a token."""
    meter = DriftMeter(model, stdlib_samples("held-out")[:count])
    with patch.applied_to(model.architecture.parameters):
        return meter.measure().kl
