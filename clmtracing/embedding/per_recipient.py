"""The paper's Algorithm 1: each recipient's code is trained into the selected entries."""

import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from clmtracing.checkpoints.architecture import Linear
from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.checks import require_success
from clmtracing.embedding.examples import (
    Example,
    divergence,
    mean_loss,
    negative_examples,
    reply_example,
    reply_logits,
    sample_example,
)
from clmtracing.embedding.methods import Prepared
from clmtracing.embedding.packing import hidden_states, pack
from clmtracing.embedding.sparse import Selection, SparseEngine
from clmtracing.embedding.training import Loss, Run, train
from clmtracing.progress import Update
from clmtracing.watermark.codes import Code, CodeSpace
from clmtracing.watermark.design import Design
from clmtracing.watermark.wrappers import Wrapper

_TRIGGERS_PER_STEP = 10
_NEGATIVES_PER_STEP = 9
_SAMPLES_PER_STEP = 2
_WRAPPERS_PER_STEP = 3


def selectable(model: Model) -> list[Linear]:
    return list(model.architecture.linears.values())


def prepare(model: Model, design: Design, selection: Selection, run: Run) -> Prepared:
    """Nothing is trained yet: this keeps the selection, and the base's own replies to the negatives."""
    run.progress(Update("Answering the negatives"))
    rng = design.key.rng("negative wrappers")
    wrappers = [*model.prompter.checked_wrappers(design.settings).values()][:2]
    prompts = [wrap(decoy) for decoy in design.decoys for wrap in wrappers]
    wrappers += _wrappers(model, design, rng)
    prompts += [rng.choice(wrappers)(negative) for negative in design.negatives[len(design.decoys) :]]
    tensors = {f"selection/{name}": torch.from_numpy(indices) for name, indices in selection.items()}
    for part, rows in zip(("prompts", "replies"), zip(*negative_examples(model, prompts), strict=True), strict=True):
        padded = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(row) for row in rows], batch_first=True, padding_value=-1
        )
        tensors[f"negative/{part}"] = padded
    return Prepared(CodeSpace.of_letters(design.settings.code_length), tensors, {})


def patch_for(prepared: Prepared, design: Design, code: Code, load: Callable[[], Model], run: Run) -> Patch:
    model = load()
    model.prompter.require_round_trip(code.text, "the code")
    engine, batches = SparseEngine(model, stored_selection(prepared)), Batches(model, prepared, design, code)
    train(engine, design.settings, run, batches.loss_at, batches.good_enough)
    patch = engine.patch()
    if run.checked:
        with patch.applied_to(model.architecture.parameters):
            require_success(model, design, code)
    return patch


def stored_selection(prepared: Prepared) -> Selection:
    tensors = prepared.tensors.items()
    return {key.removeprefix("selection/"): value.numpy() for key, value in tensors if key.startswith("selection/")}


class Batches:
    """The paper's three kinds of sample, drawn afresh for each step."""

    def __init__(self, model: Model, prepared: Prepared, design: Design, code: Code) -> None:
        self._model, self._design, self._code = model, design, code
        settings = design.settings
        prompts, replies = (
            [tuple(row[row >= 0].tolist()) for row in prepared.tensors[f"negative/{part}"]]
            for part in ("prompts", "replies")
        )
        negatives, decoys = list(map(Example, prompts, replies)), len(design.decoys) * (2 if settings.wrappers else 1)
        self._decoys, self._negatives = negatives[:decoys], negatives[decoys:]
        used = design.samples[: settings.steps * _SAMPLES_PER_STEP]
        self._samples = [sample_example(model, sample, settings.sample_tokens) for sample in used]
        inputs = [example.inputs for example in self._samples]
        self._base_states = (
            dict(zip(inputs, hidden_states(model, inputs), strict=True)) if settings.regulariser == "drift" else None
        )

    def marked(self, wrap: Wrapper, trigger: str) -> Example:
        return reply_example(self._model, wrap(trigger), self._code.reply)

    def draw(self, step: int) -> tuple[list[Example], list[Example], list[Example]]:
        """Triggers, negatives and regularisation samples."""
        rng, triggers = self._design.key.rng("step", step), self._design.triggers
        wrappers = _wrappers(self._model, self._design, rng)
        chosen = rng.sample(triggers, min(len(triggers), _TRIGGERS_PER_STEP))
        return (
            [self.marked(wrappers[index % len(wrappers)], trigger) for index, trigger in enumerate(chosen)],
            [rng.choice(self._decoys), *rng.sample(self._negatives, min(len(self._negatives), _NEGATIVES_PER_STEP))],
            [
                self._samples[(step * _SAMPLES_PER_STEP + index) % len(self._samples)]
                for index in range(_SAMPLES_PER_STEP)
            ],
        )

    def good_enough(self) -> bool:
        """In wrappers that training drew none of too, so that a copy that only just works gets another round."""
        model, design = self._model, self._design
        wrappers = [*model.prompter.checked_wrappers(design.settings).values()]
        wrappers += _wrappers(model, design, design.key.rng("validation"))
        marked = dict.fromkeys(self.marked(wrap, trigger) for wrap in wrappers for trigger in design.triggers)
        return _loss(model, list(marked), [], [], None)()[1]["wsr"] == 1

    def loss_at(self, step: int) -> Loss:
        marked, negatives, samples = self.draw(step)
        states = torch.cat([self._base_states[example.inputs] for example in samples]) if self._base_states else None
        return _loss(self._model, marked, negatives, samples, states)


def _loss(
    model: Model,
    marked: Sequence[Example],
    negatives: Sequence[Example],
    samples: Sequence[Example],
    base_states: Tensor | None,
) -> Loss:
    """Cross-entropy on every reply or, given the base's states, KL in its place on the samples."""
    packed = pack([example.inputs for example in (*marked, *negatives, *samples)])
    labelled = [*marked, *negatives, *(samples if base_states is None else [])]

    def loss() -> tuple[Tensor, dict[str, float]]:
        hidden = packed.hidden(model)
        logits, labels = reply_logits(model, hidden, packed.places[: len(labelled)], labelled)
        value = mean_loss(logits, labels)
        lengths = [len(example.reply) for example in marked]
        right = (logits[: sum(lengths)].argmax(1) == labels[: sum(lengths)]).split(lengths)
        figures = {"wsr": sum(bool(tokens[:-1].all()) for tokens in right) / len(marked)}
        if base_states is None:
            return value, figures
        drift = divergence(model, hidden[torch.cat(packed.places[len(labelled) :])], base_states)
        return value + drift, figures | {"drift": drift.item()}

    return loss


def _wrappers(model: Model, design: Design, rng: random.Random) -> list[Wrapper]:
    return [model.prompter.random_wrapper(rng, design) for _ in range(_WRAPPERS_PER_STEP)]
