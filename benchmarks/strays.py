"""How often a carrier's reserved neurons fire on text that holds no trigger.

python -m benchmarks.strays WORKSPACE WATERMARK SAMPLES...
"""

import sys

import torch

from clmtracing import api
from clmtracing.api.copies import open_copies
from clmtracing.embedding.packing import hidden_states
from clmtracing.watermark.sample_sources import load_samples


def stray_firings(workspace, name, samples):
    """How many tokens opened the detector or a gate, and how many there were."""
    copies, recipient = open_copies(workspace, name, api.recipients(workspace, name, limit=1)[0]["name"])
    model, patch = copies.base_model(), copies.patch(recipient)
    texts = sorted((model.prompter.sample(sample, 1000) for sample in samples), key=len)
    gates = [model.architecture.mlp(block).gate for block in range(len(model.architecture.blocks))]
    opened = []
    with patch.applied_to(model.architecture.parameters):
        for gate in (gate for gate in gates if gate.name in patch.entries):
            outputs, counts = gate.coordinates(patch.entries[gate.name].indices)[0].unique(return_counts=True)
            if len(rows := gate.matrix[outputs[counts == gate.matrix.shape[1]]]):
                states = hidden_states(model, texts, gate.module)
                opened.append(torch.cat([(some @ rows.T > 0).any(1) for some in states]))
    detector, gates = opened
    return int((detector | gates).sum()), len(gates)


if __name__ == "__main__":
    for source in sys.argv[3:]:
        found = stray_firings(api.Workspace(sys.argv[1]), sys.argv[2], load_samples(source, 1000))
        print("{}: {} firings in {} tokens".format(source, *found), flush=True)
