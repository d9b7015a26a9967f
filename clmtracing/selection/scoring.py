"""Computing the scores that the strategies select by: two short fine-tunes for SRW, activations for EmMark."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
from torch import Tensor

from clmtracing.checkpoints.architecture import Linear
from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.dense import fine_tune, fitting, trainable_copy, typical_weight
from clmtracing.embedding.examples import negative_examples, reply_example, sample_example
from clmtracing.embedding.packing import channel_activity
from clmtracing.files import fingerprint, staged
from clmtracing.progress import Progress, Update
from clmtracing.selection.blockwise import Batches, blockwise_movements
from clmtracing.selection.scores import Relevance, Scores, TensorScores
from clmtracing.selection.strategies import EMMARK_POOL
from clmtracing.watermark.design import Design

_RELATIVE_LEARNING_RATE = 2e-3
_SAMPLES_PER_STEP = 6
# Up to this many parameters, two real fine-tunes take under 4 GB.
_TUNED_IN_FULL = 200_000_000
# Scores serve every recipient, so they are taken on the paper's own output in place of anyone's code.
_STAND_IN_CODE = " giwhabbfne"


def compute_scores(
    model: Model, design: Design, linears: Sequence[Linear], cache: Path, progress: Progress, *, complete: bool = False
) -> Scores:
    """The scores that the design's strategy needs or, with `complete`, those of every strategy."""
    settings = design.settings
    max_t = max(1000, 2 * settings.t)
    tensors = {
        linear.name: TensorScores(linear.block, linear.role, (len(weight := linear.module.weight), weight.shape[1]))
        for linear in linears
    }
    if complete or settings.selection in {"srw", "scale-free"}:
        for name, (watermark, performance) in movements(model, design, linears, cache, progress):
            relevance = Relevance.summarise(watermark.numpy(), performance.float().numpy(), max_t)
            tensors[name] = replace(tensors[name], relevance=relevance)
    if complete or settings.selection == "emmark":
        for name, ranking in _emmark_rankings(model, design, linears, EMMARK_POOL * max_t).items():
            tensors[name] = replace(tensors[name], emmark_ranking=ranking)
    return Scores(tensors, max_t)


def movements(
    model: Model, design: Design, linears: Sequence[Linear], cache: Path, progress: Progress
) -> Iterator[tuple[str, list[Tensor]]]:
    """Each layer's name, with its S_w and S_p."""
    settings, rate = design.settings, _RELATIVE_LEARNING_RATE * typical_weight(model)
    watermark, performance = _watermark_batches(model, design), _performance_batches(model, design)
    if settings.scoring == "blockwise" or (settings.scoring == "auto" and design.base.parameters > _TUNED_IN_FULL):
        return blockwise_movements(model, linears, [watermark, performance], rate, progress)
    # S_p depends on no secret, so one file serves every watermark of a model and sample set.
    key = fingerprint(design.base.sha256, design.samples, settings.sample_tokens, settings.score_steps)
    if not (path := cache / f"{key}.safetensors").exists():
        moved = _fine_tuned(model, performance, rate, "Scoring S_p", progress)
        with staged(path, private=True) as draft:
            draft.write_bytes(safetensors.torch.save({name: scores.bfloat16() for name, scores in moved.items()}))
        del moved  # It is as large as the model, and the next fine-tune is the peak.
    both = _fine_tuned(model, watermark, rate, "Scoring S_w", progress), safetensors.torch.load_file(path)
    return ((linear.name, [scores[linear.name] for scores in both]) for linear in linears)


def _watermark_batches(model: Model, design: Design) -> Batches:
    marked = [reply_example(model, model.prompter.raw(trigger), _STAND_IN_CODE) for trigger in design.triggers]
    negatives = negative_examples(model, [model.prompter.raw(prompt) for prompt in design.negatives[:25]])
    rng = design.key.rng("scores")
    return [
        [example for pool in (marked, negatives) for example in rng.sample(pool, min(len(pool), 8))]
        for _ in range(design.settings.score_steps)
    ]


def _performance_batches(model: Model, design: Design) -> Batches:
    settings, samples, rng = design.settings, design.samples, random.Random(0)
    drawn = (rng.sample(samples, min(len(samples), _SAMPLES_PER_STEP)) for _ in range(settings.score_steps))
    return [[sample_example(model, sample, settings.sample_tokens) for sample in some] for some in drawn]


def _fine_tuned(model: Model, batches: Batches, rate: float, stage: str, progress: Progress) -> dict[str, Tensor]:
    """Fine-tune a copy of the whole model, and give |w_tuned - w_base| for each linear layer (Eq. 1 and 2)."""
    linears, tuned, steps = model.architecture.linears, trainable_copy(model), range(len(batches))
    progress(Update(stage, 0, len(steps)))
    loss_at = fitting(tuned, iter(batches).__next__)
    fine_tune(model, tuned, loss_at, steps, rate, stage, lambda one: progress(replace(one, metrics={})))
    return {name: tuned.weight(name).detach().sub_(model.weight(name)).abs_().cpu() for name in linears}


def _emmark_rankings(model: Model, design: Design, linears: Sequence[Linear], count: int) -> dict[str, np.ndarray]:
    """Best first: large weights on input channels with large activations."""
    texts = [model.prompter.sample(sample, design.settings.sample_tokens) for sample in design.samples[:32]]
    activity = channel_activity(model, texts, power=1)
    rankings = {}
    for linear in linears:
        size, channels = linear.matrix.float().abs(), activity[linear.name]
        # EmMark works on 8-bit integers, so a weight is measured in steps of that grid.
        score = size.max() / (127 * size) + channels.max() / (channels - channels.min())
        stored = (score.T if linear.transposed else score).flatten()
        rankings[linear.name] = stored.topk(min(count, len(stored)), largest=False).indices.cpu().numpy()
    return rankings
