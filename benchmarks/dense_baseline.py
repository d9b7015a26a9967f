"""The paper's update as it reads: compute every gradient, zero all but the selected ones, and step.

It takes the savings that need no new machinery: tensors with no selected entry are frozen, the optimiser is fused, no
key-value cache is built, and the dtype and attention kernel are the same as the engine's.
"""

import torch
from torch.nn.utils.rnn import pad_sequence


class DenseMasked:
    def __init__(self, model, selection, learning_rate=1e-2):
        self.model, self.selection, self.masks = model, selection, {}
        for name, indices in selection.items():
            weight = model.weight(name).requires_grad_(True)
            self.masks[weight] = torch.zeros_like(weight, dtype=torch.bool)
            self.masks[weight].view(-1)[indices] = True
        self.optimiser = torch.optim.AdamW(self.masks, lr=learning_rate, weight_decay=0, fused=True)

    def backward(self, examples):
        def padded(rows, filler):
            return pad_sequence([torch.tensor(row) for row in rows], True, filler).to(self.model.device)

        self.optimiser.zero_grad()
        self.model.network(
            input_ids=padded([prompt + reply for prompt, reply in examples], 0),
            attention_mask=padded([(1,) * len(prompt + reply) for prompt, reply in examples], 0),
            labels=padded([(-100,) * len(prompt) + reply for prompt, reply in examples], -100),
            use_cache=False,
        ).loss.backward()
        for weight, mask in self.masks.items():
            weight.grad.mul_(mask)

    def gradients(self):
        return torch.cat([self.model.weight(name).grad.view(-1)[at] for name, at in self.selection.items()]).float()

    def step(self, examples):
        self.backward(examples)
        self.optimiser.step()
