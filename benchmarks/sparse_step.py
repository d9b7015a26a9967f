"""A sparse step beside the dense masked step and a forward pass: gradients, time and peak memory.

python -m benchmarks.sparse_step [MODEL]
"""

import json
import sys
import time
from contextlib import ExitStack

import numpy as np
import torch

from benchmarks.dense_baseline import DenseMasked
from benchmarks.timing import alone, peak_bytes
from clmtracing.api.demonstration import DEMO_MODEL
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.embedding import per_recipient
from clmtracing.embedding.examples import Example, cross_entropy
from clmtracing.embedding.packing import pack
from clmtracing.embedding.sparse import SparseEngine
from clmtracing.embedding.training import Run, make_optimiser
from clmtracing.settings import Settings
from clmtracing.watermark.design import draw_design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.sample_sources import load_samples

STEPS, WARM_UP = 6, 2


class Sparse:
    def __init__(self, model, selection):
        self.model, self.engine = model, SparseEngine(model, selection)
        self.optimiser = make_optimiser(self.engine.delta, 0.05)
        self.attachment = ExitStack()
        self.attachment.enter_context(self.engine.attached())

    def backward(self, examples):
        packed = pack([example.inputs for example in examples], balanced=True)
        self.engine.backward(cross_entropy(self.model, packed.hidden(self.model), packed.places, examples))

    def gradients(self):
        return self.engine.value_grad[0].clone()

    def step(self, examples):
        self.backward(examples)
        self.optimiser.step()
        self.engine.write()


class Forward:
    def __init__(self, model, selection):
        self.model = model

    @torch.no_grad()
    def step(self, examples):
        packed = pack([example.inputs for example in examples], balanced=True)
        cross_entropy(self.model, packed.hidden(self.model), packed.places, examples).item()


def examples_at(batches, step):
    (marked,), negatives, samples = batches.draw(step)
    return marked + negatives + samples


def load(source):
    model, rng = load_model(find_checkpoint(source)), np.random.default_rng(0)
    linears = model.architecture.linears
    return model, {name: rng.choice(linear.matrix.numel(), 300, replace=False) for name, linear in linears.items()}


def draw_batches(source):
    """What `per-recipient` trains on, and a case where packing has nothing to save."""
    model, selection = load(source)
    batches = {}
    for preset in ("default", "paper"):
        settings = Settings(method="per-recipient", preset=preset, regulariser="cross-entropy")
        design = draw_design(model.checkpoint.as_base(), settings, load_samples(None, 50), Key(b"benchmark"))
        prepared = per_recipient.prepare(model, design, selection, Run())
        drawn = per_recipient.Batches(model, prepared, design, [prepared.space.random_code(design.key.rng("code"))])
        batches[f"{preset} preset"] = [examples_at(drawn, step) for step in range(STEPS)]
    tokens = np.random.default_rng(0).integers(1000, size=(STEPS, 13, 40)).tolist()
    batches["equal rows, nothing shared"] = [
        [Example(tuple(row[:30]), tuple(row[30:])) for row in rows] for rows in tokens
    ]
    return batches


def first_gradients(source, kind, examples, dtype):
    model, selection = load(source)
    model.network.to(dtype or model.network.dtype)
    trainer = kind(model, selection)
    trainer.backward(examples)
    return trainer.gradients().cpu()


def seconds(source, batches):
    """They take turns on each batch, so that a slow spell of the machine falls on all."""
    trainers, totals = [kind(*load(source)) for kind in (Sparse, DenseMasked, Forward)], [0, 0, 0]
    for step, examples in enumerate(batches):
        for index, trainer in enumerate(trainers):
            started = time.perf_counter()
            trainer.step(examples)
            if trainer.model.device.type == "cuda":
                torch.cuda.synchronize()
            totals[index] += (time.perf_counter() - started) * (step >= WARM_UP)
    return [total / (len(batches) - WARM_UP) for total in totals]


def peak_megabytes(source, kind, batches):
    trainer = kind(*load(source))
    for examples in batches[:WARM_UP]:
        trainer.step(examples)
    return peak_bytes(trainer.model.device) / 1e6


def gradient_errors(source, examples):
    exact = first_gradients(source, DenseMasked, examples, torch.float32)
    cases = {"sparse fp32": (Sparse, torch.float32), "sparse": (Sparse, None), "dense": (DenseMasked, None)}
    return {
        name: float((first_gradients(source, kind, examples, dtype) - exact).norm() / exact.norm())
        for name, (kind, dtype) in cases.items()
    }


def main(source=DEMO_MODEL):
    batches = alone(draw_batches, source)
    print(json.dumps({"gradient error against dense fp32": alone(gradient_errors, source, batches["paper preset"][0])}))
    for name, steps in batches.items():
        sparse, dense, forward = alone(seconds, source, steps)
        sparse_mb, dense_mb = (alone(peak_megabytes, source, kind, steps) for kind in (Sparse, DenseMasked))
        print(
            f"{name}: sparse {sparse:.3f} s, dense {dense:.3f} s ({dense / sparse:.2f}x), "
            f"forward {forward:.3f} s ({sparse / forward:.2f}x); "
            f"peak {sparse_mb:.0f} MB against {dense_mb:.0f} MB ({sparse_mb / dense_mb:.0%})",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
