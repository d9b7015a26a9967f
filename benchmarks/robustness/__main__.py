"""What one watermark survives, and what it costs.

    python -m benchmarks.robustness WORKSPACE WATERMARK DATA_FOLDER [PART...]

The folder holds HumanEval.jsonl.gz, mbpp.jsonl, code_alpaca_2k.json and cosqa_functions.json. By default all parts run.
"""

import sys
import time

from benchmarks.robustness import harm, survival
from benchmarks.robustness.subject import Subject

PARTS = {
    "drift": harm.drift,
    "weights": survival.weight_attacks,
    "serving": survival.serving_attacks,
    "system-prompts": survival.system_prompts,
    "resets": survival.resets,
    "collusion": survival.collusion,
    "silence": harm.silence,
    "ollama": survival.through_ollama,
    "fine-tuning": survival.fine_tuning,
    "lora": survival.lora,
    "problems": harm.problems,
    "stronger": survival.stronger_attacks,
}

if __name__ == "__main__":
    subject = Subject(*sys.argv[1:4])
    for part in sys.argv[4:] or PARTS:
        started = time.monotonic()
        for label, figure in PARTS[part](subject):
            print(f"{part}: {label}: {figure}", flush=True)
        print(f"({time.monotonic() - started:.0f} s)", flush=True)
