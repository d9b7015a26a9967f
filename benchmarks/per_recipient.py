"""A `per-recipient` run beside the dense masked one, and several recipients in one batch beside one at a time.

    python -m benchmarks.per_recipient [MODEL]

All use the paper's preset: the same SRW entries, samples, schedule and adversarial step. A run ends once every trigger
brings the code back, which is checked after every fourth step.
"""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

from benchmarks.dense_baseline import DenseMasked
from benchmarks.sparse_step import examples_at
from clmtracing.api.demonstration import DEMO_MODEL
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.embedding import per_recipient
from clmtracing.embedding.sparse import SparseEngine
from clmtracing.embedding.training import Run, schedule, train
from clmtracing.evaluation.probes import success_rates
from clmtracing.progress import silent
from clmtracing.selection.scoring import compute_scores
from clmtracing.selection.strategies import select
from clmtracing.settings import Settings
from clmtracing.watermark.design import draw_design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.sample_sources import load_samples

CHECK_EVERY, BATCH, BATCH_STEPS = 4, 4, 2


@torch.no_grad()
def has_arrived(batches, steps):
    return steps % CHECK_EVERY == 0 and batches.good_enough()


def sparse_run(model, design, selection, batches, copies=1, stop=has_arrived):
    engine, steps = SparseEngine(model, selection, copies), []

    def progress(update):
        steps.append(update.done)
        if stop(batches, update.done):
            raise StopIteration

    with suppress(StopIteration):
        train(engine, design.settings, Run(progress), batches.loss_at, batches.good_enough)
    return len(steps), engine.patch()


def dense_run(model, design, selection, batches):
    trainer, settings = DenseMasked(model, selection), design.settings
    for step in range(settings.steps):
        trainer.step(examples_at(batches, step), settings.rho, settings.learning_rate * schedule(step, settings.steps))
        if has_arrived(batches, step + 1):
            break
    return step + 1


def seconds(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


def main(source=DEMO_MODEL):
    model, settings = load_model(find_checkpoint(source)), Settings(preset="paper")
    design = draw_design(model.checkpoint.as_base(), settings, load_samples(None, 50), Key(b"benchmark"))
    with tempfile.TemporaryDirectory() as cache:
        scores = compute_scores(model, design, per_recipient.selectable(model), Path(cache), silent)
    selection = select(scores, settings, design.key)
    prepared = per_recipient.prepare(model, design, selection, Run())
    codes = [prepared.space.random_code(design.key.rng("code", number)) for number in range(BATCH)]
    one, several = (per_recipient.Batches(model, prepared, design, some) for some in (codes[:1], codes))

    sparse, (steps, patch) = seconds(sparse_run, model, design, selection, one)
    with patch.applied_to(model.architecture.parameters):
        print(f"sparse: {sparse:.1f} s, {steps} steps, WSR {success_rates(model, design.triggers, codes[0], settings)}")
    single, together = (
        seconds(sparse_run, model, design, selection, batches, copies, lambda _, done: done == BATCH_STEPS)[0] / copies
        for batches, copies in ((one, 1), (several, BATCH))
    )
    print(f"{BATCH_STEPS} steps: {single:.1f} s alone, {together:.1f} s each in a batch ({single / together:.2f}x)")
    dense, steps = seconds(dense_run, model, design, selection, one)
    print(f"dense: {dense:.1f} s, {steps} steps, WSR {success_rates(model, design.triggers, codes[0], settings)}")
    print(f"{dense / sparse:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
