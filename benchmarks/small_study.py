"""The small study, on files in place of hub data sets.

    python -m benchmarks.small_study WORKSPACE DATA_FOLDER

The folder holds HumanEval.jsonl.gz, mbpp.jsonl, code_alpaca_2k.json and cosqa_functions.json.
"""

import json
import sys
from pathlib import Path

from clmtracing import api, cli


def write_corpus(data, file):
    """CoSQA alone has too few functions with both of CodeMark's patterns, so Code Alpaca's answers join it."""
    functions = list(json.loads((data / "cosqa_functions.json").read_text()))
    answers = [record["output"] for record in json.loads((data / "code_alpaca_2k.json").read_text())]
    file.write_text(json.dumps(functions + answers))
    return file


def main(workspace, folder):
    data = Path(folder)
    options = {
        "workspace": workspace,
        "humaneval": data / "HumanEval.jsonl.gz",
        "mbpp": data / "mbpp.jsonl",
        "tuning-data": data / "code_alpaca_2k.json",
        "corpus": write_corpus(data, api.Workspace(workspace).subfolder("cache") / "corpus.json"),
    }
    return cli.main(["study", *(f"--{name}={value}" for name, value in options.items())])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
