"""The white-box check on a fine-tuned derivative of a watermark's base, and on unrelated models of the same shape.

python -m benchmarks.white_box WORKSPACE WATERMARK SAMPLES [UNRELATED...]
"""

import sys
import tempfile
from pathlib import Path

from clmtracing import api
from clmtracing.watermark.sample_sources import load_samples
from tests.tuning import fine_tune

STEPS, LEARNING_RATE = 60, 1e-4


def main(folder, name, samples, *unrelated):
    workspace = api.Workspace(folder)
    base = api.show(workspace, name).base.source
    with tempfile.TemporaryDirectory() as scratch:
        derivative = fine_tune(
            base, Path(scratch, "derivative"), STEPS, LEARNING_RATE, load_samples(samples, 4 * STEPS)
        )
        for suspect in (str(derivative), *unrelated):
            print(api.white_box(workspace, name, suspect), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
