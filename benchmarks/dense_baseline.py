"""The paper's update as it reads: compute every gradient, zero all but the selected ones, and step.

It takes the savings that need no new machinery: tensors with no selected entry are frozen, the optimiser is fused, no
key-value cache is built, the adversarial pass computes no weight's gradient, and the dtype and attention kernel are the
same as the engine's.
"""

import torch
from torch.nn.utils.rnn import pad_sequence

from clmtracing.embedding.adversarial import perturbed, worst_perturbation
from clmtracing.embedding.sparse import rms


class DenseMasked:
    def __init__(self, model, selection):
        self.model, self.selection, self.masks = model, selection, {}
        for name, indices in selection.items():
            weight = model.weight(name).requires_grad_(True)
            self.masks[weight] = torch.zeros_like(weight, dtype=torch.bool)
            self.masks[weight].view(-1)[indices] = True
        groups = [{"params": [weight], "unit": rms(weight).item()} for weight in self.masks]
        self.optimiser = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)

    def backward(self, examples, rho=0):
        def padded(rows, filler):
            return pad_sequence([torch.tensor(row) for row in rows], True, filler).to(self.model.device)

        def loss():
            return self.model.network(
                input_ids=padded([prompt + reply for prompt, reply in examples], 0),
                attention_mask=padded([(1,) * len(prompt + reply) for prompt, reply in examples], 0),
                labels=padded([(-100,) * len(prompt) + reply for prompt, reply in examples], -100),
                use_cache=False,
            ).loss

        self.optimiser.zero_grad()
        with perturbed(worst_perturbation(self.model.architecture.attentions, loss, rho) if rho else {}):
            loss().backward()
        for weight, mask in self.masks.items():
            weight.grad.mul_(mask)

    def gradients(self):
        return torch.cat([self.model.weight(name).grad.view(-1)[at] for name, at in self.selection.items()]).float()

    def step(self, examples, rho=0, learning_rate=0.05):
        """As in the engine, the rate is a share of each tensor's RMS."""
        self.backward(examples, rho)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate * group["unit"]
        self.optimiser.step()
