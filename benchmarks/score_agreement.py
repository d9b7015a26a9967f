"""How closely blockwise scores select as two full fine-tunes do, beside full fine-tunes on other draws of the samples.

python -m benchmarks.score_agreement [MODEL]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import timed
from clmtracing.api.demonstration import DEMO_MODEL
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.progress import silent
from clmtracing.selection.scoring import compute_scores
from clmtracing.selection.strategies import select
from clmtracing.settings import Settings
from clmtracing.watermark.design import draw_design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.sample_sources import load_samples


def main(source=DEMO_MODEL):
    model, settings = load_model(find_checkpoint(source)), Settings(scoring="full")
    design = draw_design(model.checkpoint.as_base(), settings, load_samples(None, 400), Key(b"benchmark"))
    designs = {
        "full": design,
        "blockwise": design.model_copy(update={"settings": settings.changed(scoring="blockwise")}),
        "full, other batches": design.model_copy(update={"key": Key(b"other"), "samples": design.samples[::-1]}),
    }
    linears = list(model.architecture.linears.values())
    with tempfile.TemporaryDirectory() as cache:
        scores = {
            label: timed(label, compute_scores, model, one, linears, Path(cache), silent)
            for label, one in designs.items()
        }
    for strategy, t in (("srw", 300), ("scale-free", 300), ("scale-free", settings.t)):
        chosen = {
            label: select(one, settings.changed(selection=strategy, t=t), design.key) for label, one in scores.items()
        }
        chosen["random"] = select(scores["full"], settings.changed(selection="random", t=t), design.key)
        full = chosen.pop("full")
        shared = {
            label: f"{np.mean([len(np.intersect1d(one[name], full[name])) / t for name in full]):.1%}"
            for label, one in chosen.items()
        }
        print(f"{strategy}, t = {t}: {shared}")
    every = {label: np.hstack([one.relevance.sample for one in scores[label].tensors.values()]) for label in scores}
    for label in list(scores)[1:]:
        print(
            label,
            "correlates in S_w and S_p:",
            [f"{np.corrcoef(*pair)[0, 1]:.2f}" for pair in zip(every["full"], every[label], strict=True)],
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
