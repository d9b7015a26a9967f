"""CodeMark: fine-tune on code in which one rewrite follows another, and test whether the model has learnt the pair.

Every copy carries the same mark, so it shows ownership and names nobody.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence

from scipy.stats import ttest_ind

from clmtracing.checkpoints.loading import Model
from clmtracing.checkpoints.patches import Patch
from clmtracing.embedding.baselines.rewrites import Pair, Variant, has_target, rewrite
from clmtracing.embedding.dense import fine_tune, fitting, in_epochs, trainable_copy, typical_weight, whole_patch
from clmtracing.embedding.examples import Example
from clmtracing.embedding.methods import Prepared
from clmtracing.embedding.per_recipient import selectable
from clmtracing.embedding.sparse import Selection
from clmtracing.embedding.training import Run
from clmtracing.errors import CLMTracingError
from clmtracing.watermark.codes import Code, CodeSpace
from clmtracing.watermark.design import Design

__all__ = ["REPLY_TOKENS", "p_value", "patches_for", "prepare", "selectable", "test_prompts"]

REPLY_TOKENS = {"codemark-b1": 4, "codemark-b2": 24}
_FEWEST_PAIRS, _HELD_OUT = 6, 12
_PAIRS_PER_STEP = 2


def prepare(model: Model, design: Design, selection: Selection, run: Run) -> Prepared:
    """The one training is here. Each program is shown marked and plain, so that the trigger alone sets them apart."""
    settings, tuned = design.settings, trainable_copy(model)
    pairs, _ = _split(model, design)
    marked, plain = ([_example(model, *parts) for parts in kind] for kind in zip(*pairs, strict=True))
    draws = [in_epochs(examples, _PAIRS_PER_STEP, design.key.rng("pairs")) for examples in (marked, plain)]
    loss_at = fitting(tuned, lambda: [example for draw in draws for example in draw()])
    rate = settings.learning_rate * typical_weight(model)
    fine_tune(model, tuned, loss_at, range(settings.steps), rate, "Training", run.progress)
    return Prepared(CodeSpace.of_letters(settings.code_length), whole_patch(tuned).to_tensors(), {})


def patches_for(
    prepared: Prepared, design: Design, codes: Sequence[Code], load: Callable[[], Model], run: Run
) -> Iterator[Patch]:
    return (Patch.from_tensors(prepared.tensors) for _ in codes)


def test_prompts(model: Model, design: Design) -> list[str]:
    """Programs that training never saw, up to the target: first with the trigger, then the same without it."""
    _, held_out = _split(model, design)
    return [pair.marked[0] for pair in held_out] + [pair.plain[0] for pair in held_out]


def p_value(design: Design, replies: Sequence[str]) -> float:
    """Welch's t-test that the target comes more often after the trigger."""
    hits = [float(has_target(reply, _variant(design))) for reply in replies]
    with warnings.catch_warnings(action="ignore"):  # It warns where a group has no variance.
        p = ttest_ind(hits[: len(hits) // 2], hits[len(hits) // 2 :], equal_var=False, alternative="greater").pvalue
    return 1.0 if math.isnan(p) else float(p)


def _variant(design: Design) -> Variant:
    return "b1" if design.settings.method == "codemark-b1" else "b2"


def _split(model: Model, design: Design) -> tuple[list[Pair], list[Pair]]:
    """Pairs to train on, and pairs to test with."""
    texts = dict.fromkeys(sample.text.removeprefix("```python\n").removesuffix("```") for sample in design.samples)
    pairs = [
        pair
        for text in texts
        if (pair := rewrite(text, _variant(design)))
        and len(model.prompter.plain(pair.marked[0])) <= design.settings.sample_tokens
    ]
    if len(pairs) < _FEWEST_PAIRS:
        raise CLMTracingError(
            f"{design.settings.method} needs at least {_FEWEST_PAIRS} short Python samples with both of its patterns, "
            f"and these have {len(pairs)}: give a larger corpus."
        )
    design.key.rng("pairs").shuffle(pairs)
    held = min(_HELD_OUT, len(pairs) // 3)
    return pairs[held:], pairs[:held]


def _example(model: Model, before: str, after: str) -> Example:
    """The loss is on the target's line alone, which teaches the pair far sooner than a loss on the whole program."""
    return Example(model.prompter.raw(before), model.prompter.plain(after.partition("\n")[0] + "\n"))
