"""The paper's Algorithm 1: each recipient's code is trained into the selected entries."""

import random
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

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
from clmtracing.watermark.wrappers import Tokens, Wrapper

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
    wrappers = model.prompter.plain_wrappers(design.settings)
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


def patches_for(
    prepared: Prepared, design: Design, codes: Sequence[Code], load: Callable[[], Model], run: Run
) -> Iterator[Patch]:
    """In one batch, where each code gets the gradients that it would get alone."""
    model = load()
    for code in codes:
        model.prompter.require_round_trip(code.text, "the code")
    engine = SparseEngine(model, stored_selection(prepared), len(codes))
    batches = Batches(model, prepared, design, codes)
    train(engine, design.settings, run, batches.loss_at, batches.good_enough)
    for number, code in enumerate(codes):
        patch = engine.patch(number)
        if run.checked:
            with patch.applied_to(model.architecture.parameters):
                require_success(model, design, code)
        yield patch


def stored_selection(prepared: Prepared) -> Selection:
    tensors = prepared.tensors.items()
    return {key.removeprefix("selection/"): value.numpy() for key, value in tensors if key.startswith("selection/")}


class Batches:
    """The paper's three kinds of sample, drawn afresh for each step."""

    def __init__(self, model: Model, prepared: Prepared, design: Design, codes: Sequence[Code]) -> None:
        self._model, self._design, self._codes = model, design, codes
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

    def _marked(self, prompts: Sequence[Tokens]) -> list[list[Example]]:
        return [[reply_example(self._model, prompt, code.reply) for prompt in prompts] for code in self._codes]

    def draw(self, step: int) -> tuple[list[list[Example]], list[Example], list[Example]]:
        """Triggers with each code, negatives and regularisation samples."""
        rng, triggers = self._design.key.rng("step", step), self._design.triggers
        wrappers = _wrappers(self._model, self._design, rng)
        chosen = rng.sample(triggers, min(len(triggers), _TRIGGERS_PER_STEP))
        return (
            self._marked([wrappers[index % len(wrappers)](trigger) for index, trigger in enumerate(chosen)]),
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
        prompts = dict.fromkeys(wrap(trigger) for wrap in wrappers for trigger in design.triggers)
        return _loss(model, self._marked(list(prompts)), [], [], None)()[1]["wsr"] == 1

    def loss_at(self, step: int) -> Loss:
        marked, negatives, samples = self.draw(step)
        states = torch.cat([self._base_states[example.inputs] for example in samples]) if self._base_states else None
        return _loss(self._model, marked, negatives, samples, states)


def _loss(
    model: Model,
    marked: Sequence[Sequence[Example]],
    negatives: Sequence[Example],
    samples: Sequence[Example],
    base_states: Tensor | None,
) -> Loss:
    """Summed over the copies: cross-entropy on every reply or, given the base's states, KL in its place on samples."""
    packed = pack(*([example.inputs for example in (*own, *negatives, *samples)] for own in marked), balanced=True)
    rows = len(packed.places) // len(marked)

    def loss() -> tuple[Tensor, dict[str, float]]:
        hidden, values, drifts, successes = packed.hidden(model), [], [], []
        for number, own in enumerate(marked):
            places = packed.places[number * rows : (number + 1) * rows]
            labelled = [*own, *negatives, *(samples if base_states is None else [])]
            logits, labels = reply_logits(model, hidden, places[: len(labelled)], labelled)
            values.append(mean_loss(logits, labels))
            lengths = [len(example.reply) for example in own]
            right = (logits[: sum(lengths)].argmax(1) == labels[: sum(lengths)]).split(lengths)
            successes += [bool(tokens[:-1].all()) for tokens in right]
            if base_states is not None:
                drifts.append(divergence(model, hidden[torch.cat(places[len(labelled) :])], base_states))
        figures = {"wsr": fmean(successes)} | ({"drift": torch.stack(drifts).mean().item()} if drifts else {})
        return torch.stack(values + drifts).sum(), figures

    return loss


def _wrappers(model: Model, design: Design, rng: random.Random) -> list[Wrapper]:
    return [model.prompter.random_wrapper(rng, design) for _ in range(_WRAPPERS_PER_STEP)]
