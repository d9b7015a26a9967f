"""Time and peak memory on randomly initialised models of real models' shapes. It needs no download.

    python -m benchmarks.large_models [SHAPE...]

With a GPU it runs the paper's three shapes, and otherwise one of 1.1B without the dense step, which needs 20 GB there.
Each stage runs in a process of its own. On a CPU, a peak is the whole process's, less what it held before the model.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.dense_baseline import DenseMasked
from benchmarks.sparse_step import Sparse, examples_at
from benchmarks.timing import alone, peak_bytes
from clmtracing.checkpoints.devices import fastest_dtype, pick_device
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.embedding import carrier, per_recipient
from clmtracing.embedding.training import Run
from clmtracing.progress import silent
from clmtracing.selection.scoring import compute_scores
from clmtracing.settings import Settings
from clmtracing.watermark.design import draw_design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.sample_sources import load_samples
from tests.tiny import tokenizer

GPU_STEPS = 7
_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SHAPES = {
    "phi-1": ("phi", 51200, False, (2048, 8192, 24, 32, 32)),
    "starcoder2-7b": ("starcoder2", 49152, True, (4608, 18432, 32, 36, 4)),
    "codellama-7b": ("llama", 32016, False, (4096, 11008, 32, 32, 32)),
    "llama-1.1b": ("llama", 32000, False, (2048, 5632, 22, 32, 4)),
}


def save_model(shape, folder, dtype):
    family, vocabulary, tied, sizes = SHAPES[shape]
    config = transformers.AutoConfig.for_model(
        family, vocab_size=vocabulary, tie_word_embeddings=tied, bos_token_id=0, eos_token_id=0,
        **dict(zip(_SIZES, sizes, strict=True)),
    )  # fmt: skip
    with pick_device():
        transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    tokenizer().save_pretrained(folder)


def random_entries(linears, t):
    return {one.name: np.random.default_rng(0).choice(one.matrix.numel(), t, replace=False) for one in linears}


def design_for(model, **settings):
    return draw_design(model.checkpoint.as_base(), Settings(**settings), load_samples(None, 50), Key(b"benchmark"))


def scores(model):
    """Of every linear layer. `carrier` scores only the first few blocks'."""
    design = design_for(model, method="per-recipient", scoring="blockwise")  # These are never cached.
    yield
    compute_scores(model, design, per_recipient.selectable(model), Path(), silent)


def carrier_training(model):
    """Two steps and the wiring, with a code as short as the tests' tokenizer allows."""
    design = design_for(model, steps=2, natural=0, code_length=8, alphabet_size=16)
    yield
    carrier.prepare(model, design, random_entries(carrier.selectable(model), design.settings.t), Run(checked=False))


def step(kind, model):
    design, selection = design_for(model, preset="paper"), random_entries(per_recipient.selectable(model), 300)
    prepared = per_recipient.prepare(model, design, selection, Run())
    batches = per_recipient.Batches(model, prepared, design, [prepared.space.random_code(design.key.rng("code"))])
    trainer = kind(model, selection)
    on_gpu = model.device.type == "cuda"
    if on_gpu:
        trainer.step(examples_at(batches, 0))
    for number in range(GPU_STEPS if on_gpu else 1):
        yield
        trainer.step(examples_at(batches, 1 + number))


STAGES = {
    "scores": scores,
    "carrier": carrier_training,
    "sparse step": partial(step, Sparse),
    "dense step": partial(step, DenseMasked),
}


def when_idle(device):
    torch.ones(1, device=device).item()  # Waits for the device.
    return time.perf_counter()


def measure(folder, stage):
    """A stage yields before each piece of work that is to be timed, and the median is given."""
    device = pick_device()
    before, model = peak_bytes(device), load_model(find_checkpoint(folder))
    try:
        times = [when_idle(device) for _ in STAGES[stage](model)] + [when_idle(device)]
    except torch.OutOfMemoryError:
        return "out of memory"
    seconds, peak = np.median(np.diff(times)), peak_bytes(device) - before
    return f"{seconds:.3f} s, {peak / 1e9:.2f} GB, {peak / model.network.get_memory_footprint():.2f}x the weights"


def main(*shapes):
    device = pick_device()
    on_gpu = device.type == "cuda"
    for shape in shapes or (list(SHAPES)[:3] if on_gpu else ["llama-1.1b"]):
        with tempfile.TemporaryDirectory() as folder:
            alone(save_model, shape, folder, fastest_dtype(device))
            for stage in list(STAGES)[: None if on_gpu else -1]:
                print(f"{shape}, {stage}: {alone(measure, folder, stage)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
