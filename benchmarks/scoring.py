"""`clmtracing evaluate` beside the `human-eval` package, as whole commands with the same workers.

    pip install human-eval
    python -m benchmarks.scoring HumanEval.jsonl.gz [WORKERS]

Each problem has ten different completions: five right, and five that are wrong in different ways.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import timed
from clmtracing.evaluation.harm.problems import load_problems
from clmtracing.evaluation.harm.sandbox import run_programs

WRONG = ("", "    return None\n", "    return (\n", "    import sys; sys.exit(0)\n", "    raise ValueError\n")
HUMAN_EVAL = """import sys
from human_eval.evaluation import evaluate_functional_correctness as evaluate
evaluate(sys.argv[1], [1, 10], int(sys.argv[3]), 3.0, sys.argv[2])"""


def main(problem_file, workers="2"):
    problems = load_problems(problem_file)
    samples = [
        {"task_id": task, "completion": completion}
        for task, problem in problems.items()
        for completion in (*(f"{problem.reference}\n# {number}" for number in range(5)), *WRONG)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "samples.jsonl")
        file.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
        commands = {
            "clmtracing": ["-m", "clmtracing", "evaluate", "--problems", problem_file, "--samples", file, "--workers"],
            "human-eval": ["-c", HUMAN_EVAL, file, problem_file],
        }
        for label, command in commands.items():
            timed(label, subprocess.run, [sys.executable, *command, workers], check=True, capture_output=True)
        theirs = [json.loads(line)["passed"] for line in Path(f"{file}_results.jsonl").read_text().splitlines()]
    ours = run_programs([problems[sample["task_id"]].program(sample["completion"]) for sample in samples])
    same = sum((outcome == "passed") == passed for outcome, passed in zip(ours, theirs, strict=True))
    print(f"the same outcome for {same} of {len(samples)} completions")


if __name__ == "__main__":
    main(*sys.argv[1:])
