"""The paper's experiment and its ablations: rules are fitted on part of a corpus, and tested on the rest."""

import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from clmtracing.cater.fitting import fit
from clmtracing.cater.marking import Marker, finder_for
from clmtracing.cater.questions import ask_model, prompts_from, telling_first
from clmtracing.cater.settings import Ablation, CaterSettings, Experiment
from clmtracing.cater.statistics import judge
from clmtracing.progress import Progress
from clmtracing.watermark.keys import Key
from clmtracing.watermark.samples import Sample

if TYPE_CHECKING:
    from clmtracing.checkpoints.loading import Model

_CHANGES: dict[Ablation, list[dict[str, Any]]] = {
    "set-size": [{"set_size": size} for size in (2, 3, 4)],
    "order": [{"order": order} for order in (1, 2, 3)],
    "distinct": [{"distinct": 0}],
}
_HELD_OUT = 0.3


def run_experiment(
    samples: Sequence[Sample],
    settings: CaterSettings,
    experiment: Experiment,
    imitator: "Model | None",
    progress: Progress,
) -> Iterator[dict[str, object]]:
    """A row for each variation of the settings. The key follows from the seed, so these rules are never kept."""
    shuffled = random.Random(experiment.seed).sample(samples, len(samples))
    held_out, known = shuffled[: (cut := int(_HELD_OUT * len(shuffled)))], shuffled[cut:]
    changes = [{}, *(change for ablation in experiment.ablations for change in _CHANGES[ablation])]
    for varied in dict.fromkeys(CaterSettings(**settings.model_dump() | change) for change in changes):
        rules = fit(known, varied, Key(f"study {experiment.seed}".encode()), progress)
        finder, marker = finder_for(rules), Marker(rules)
        # An output with no site is the same marked or clean, and would only make the training longer.
        taught, tested = (
            [(one, sites) for one, sites in zip(some, finder.sites([one.text for one in some]), strict=True) if sites]
            for some in (known if imitator else [], held_out)
        )
        ranked = telling_first(rules, [one for one, _ in tested], [sites for _, sites in tested])
        prompts = prompts_from(ranked, rules)[: experiment.queries]
        row: dict[str, object] = varied.model_dump(include={"set_size", "order", "distinct"}) | {
            "sets": len(rules.sets)
        }
        for label, rewrite in (("marked", marker.mark), ("clean", str)):
            if imitator:
                trained = _imitate(
                    imitator, [one._replace(text=rewrite(one.text)) for one, _ in taught], experiment, progress
                )
                replies = ask_model(trained, prompts, experiment.reply_tokens or varied.reply_tokens, progress)
            else:
                replies = [rewrite(one.text) for one, _ in tested[: experiment.queries]]
            found = judge(rules, finder.sites(replies))
            row |= {
                "replies": found.replies,
                f"{label}: p": found.p_value,
                f"{label}: binomial": found.binomial_p_value,
            }
            row[f"{label}: hits"] = f"{found.hits} of {found.occurrences}"
        yield row


def _imitate(base: "Model", samples: Sequence[Sample], experiment: Experiment, progress: Progress) -> "Model":
    from clmtracing.embedding.dense import fine_tune, fitting, in_epochs, trainable_copy
    from clmtracing.embedding.examples import sample_example

    tuned, examples = trainable_copy(base), [sample_example(base, one, experiment.tokens) for one in samples]
    loss_at = fitting(tuned, in_epochs(examples, experiment.batch, random.Random(experiment.seed)))
    fine_tune(base, tuned, loss_at, range(experiment.steps), experiment.learning_rate, "Imitating", progress)
    return tuned
