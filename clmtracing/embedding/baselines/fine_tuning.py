"""Baselines that fine-tune whole tensors on the watermark's samples (paper, Appendix D.3).

`sft` trains every weight, and `embedding-only` the token embeddings. `if-dialogue` trains every weight inside the chat
template, with no negatives to speak of. `samples-only` embeds nothing: it is Table 8's fine-tune on the samples alone.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding import per_recipient
from clmtracing.embedding.checks import require_success
from clmtracing.embedding.dense import fine_tune, fitting, in_epochs, trainable_copy, typical_weight, whole_patch
from clmtracing.embedding.examples import sample_example
from clmtracing.embedding.methods import Prepared
from clmtracing.embedding.per_recipient import selectable
from clmtracing.embedding.sparse import Selection
from clmtracing.embedding.training import Run, rounds
from clmtracing.watermark.codes import Code
from clmtracing.watermark.design import Design

__all__ = ["patches_for", "prepare", "selectable"]

_DIALOGUE_LEAD = " Going by my fingerprint, it says:"
_SAMPLES_PER_STEP = 2


def prepare(model: Model, design: Design, selection: Selection, run: Run) -> Prepared:
    prepared = per_recipient.prepare(model, design, {}, run)
    lead = _DIALOGUE_LEAD if design.settings.method == "if-dialogue" else ""
    return replace(prepared, space=prepared.space.model_copy(update={"lead": lead}))


def patches_for(
    prepared: Prepared, design: Design, codes: Sequence[Code], load: Callable[[], Model], run: Run
) -> Iterator[Patch]:
    model = load()
    return (_tuned_patch(model, prepared, design, code, run) for code in codes)


def _tuned_patch(model: Model, prepared: Prepared, design: Design, code: Code, run: Run) -> Patch:
    settings = design.settings
    tuned, rate = trainable_copy(model), settings.learning_rate * typical_weight(model)
    if settings.method == "samples-only":
        examples = [sample_example(model, sample, settings.sample_tokens) for sample in design.samples]
        loss_at = fitting(tuned, in_epochs(examples, _SAMPLES_PER_STEP, design.key.rng("samples")))
        fine_tune(model, tuned, loss_at, range(settings.steps), rate, "Training", run.progress)
        return whole_patch(tuned)
    if settings.method == "embedding-only":
        tuned.network.requires_grad_(False).get_input_embeddings().requires_grad_(True)
    batches = per_recipient.Batches(tuned, prepared, design, [code])
    for steps, pace in rounds(settings.steps):
        fine_tune(model, tuned, batches.loss_at, steps, rate * pace, "Training", run.progress)
        with torch.no_grad():
            if batches.good_enough():
                break
    patch = whole_patch(tuned)
    if run.checked:
        with patch.applied_to(model.architecture.parameters):
            require_success(model, design, code)
    return patch
