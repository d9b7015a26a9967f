"""Fine-tuning a copy, in full or with LoRA."""

import random

import torch

from clmtracing.checkpoints.loading import Model
from clmtracing.embedding.dense import fine_tune, fitting, in_epochs, trainable_copy
from clmtracing.embedding.examples import sample_example
from clmtracing.evaluation.attacks.catalogue import Attack, Tuning
from clmtracing.progress import Progress
from clmtracing.watermark.sample_sources import load_samples
from clmtracing.watermark.samples import Sample
from clmtracing.watermark.stdlib_samples import stdlib_samples

# Damage is measured on the first held-out samples.
_KEPT_FOR_DRIFT = 64


def tuning_samples(tuning: Tuning) -> list[Sample]:
    if tuning.data is None:
        return list(stdlib_samples("held-out")[_KEPT_FOR_DRIFT:])
    return load_samples(tuning.data, tuning.steps * tuning.batch)


def tune(model: Model, attack: Attack, progress: Progress) -> None:
    tuning, tuned, adapted = attack.tuning, trainable_copy(model), None
    if attack.kind == "lora":
        import peft

        linears = model.architecture.linears.values()
        config = peft.LoraConfig(
            r=tuning.rank,
            lora_alpha=2 * tuning.rank,
            target_modules=sorted({linear.role for linear in linears}),
            fan_in_fan_out=any(linear.transposed for linear in linears),
        )
        adapted = peft.get_peft_model(tuned.network, config)
    examples = [sample_example(model, sample, tuning.tokens) for sample in tuning_samples(tuning)]
    loss_at = fitting(tuned, in_epochs(examples, tuning.batch, random.Random(torch.initial_seed())))
    fine_tune(model, tuned, loss_at, range(tuning.steps), attack.strength, "Fine-tuning the copy", progress)
    model.network.load_state_dict((adapted.merge_and_unload() if adapted else tuned.network).state_dict())
