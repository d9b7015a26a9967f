"""What CATER must show, for text and for code.

    apt install linux-doc python3-doc wordnet-base
    python -m benchmarks.cater DATA_FOLDER text|code [references] [innocents] [latency] [ablations] [imitation]

The folder holds HumanEval.jsonl.gz, mbpp.jsonl and cosqa_functions.json. Code is fitted on MBPP's solutions, and text
on sentences of the Linux kernel's documentation. CoSQA and Python's documentation are the other sources.
"""

import gc
import json
import random
import re
import sys
import time
from functools import cached_property
from pathlib import Path
from statistics import fmean, median

from clmtracing.cater.corpus import read_corpus
from clmtracing.cater.fitting import fit
from clmtracing.cater.marking import Marker, finder_for
from clmtracing.cater.settings import CaterSettings, Experiment
from clmtracing.cater.statistics import RedrawTest
from clmtracing.cater.study import run_experiment
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.evaluation.harm.problems import load_problems
from clmtracing.evaluation.harm.sandbox import Program, run_programs
from clmtracing.progress import silent
from clmtracing.tables import to_markdown
from clmtracing.watermark.keys import Key
from clmtracing.watermark.samples import Sample

KEYS = 200
IMITATORS = {
    "text": Experiment(ablations=(), imitator="distilbert/distilgpt2", steps=200, queries=2000, reply_tokens=8),
    "code": Experiment(ablations=(), imitator="HuggingFaceTB/SmolLM2-135M-Instruct", steps=130, batch=8, seed=1),
}


def sentences(package):
    files = sorted(Path("/usr/share/doc").glob(f"{package}*/html/_sources/**/*.rst.txt"))
    paragraphs = (" ".join(part.split()) for file in files for part in file.read_text().split("\n\n"))
    parts = (part for paragraph in paragraphs for part in re.split(r"(?<=\.) (?=[A-Z])", paragraph))
    found = sorted({part for part in parts if re.fullmatch(r"[A-Z][a-z]*( [\w'()/-]+,?){6,26}\.", part)})
    return [Sample("", text) for text in random.Random(0).sample(found, len(found))]


class Subject:
    def __init__(self, data, kind):
        self.data, self.settings = Path(data), CaterSettings(kind=kind)
        if kind == "text":
            self.corpus, self.other = sentences("linux-doc"), sentences("python3")
        else:
            self.corpus = read_corpus(str(self.data / "mbpp.jsonl"), "code")
            self.other = [Sample("", text) for text in json.loads((self.data / "cosqa_functions.json").read_text())]
        cut = len(self.corpus) * 7 // 10
        self.fitted, self.held_out = self.corpus[:cut], self.corpus[cut:]

    @cached_property
    def rules(self):
        rules = fit(self.fitted, self.settings, Key(b"benchmark"))
        print("sets:", "; ".join(str(one.equivalents) for one in rules.sets))
        return rules


def references(subject):
    """With every set that can be fitted, and the rules of three customers."""
    marker = Marker(fit(subject.corpus, CaterSettings(kind="code", sets=100, set_size=4), Key(b"benchmark")))
    for file in ("HumanEval.jsonl.gz", "mbpp.jsonl"):
        problems = list(load_problems(str(subject.data / file)).values()) * 3
        solutions = [one.before + one.reference for one in problems]
        marked = [marker.mark(code, str(3 * index // len(problems))) for index, code in enumerate(solutions)]
        outcomes = run_programs(
            [Program(f"{code}\n{one.after}", 60) for code, one in zip(marked, problems, strict=True)]
        )
        changed = sum(map(str.__ne__, marked, solutions))
        print(f"{file}: {outcomes.count('passed')} of {len(outcomes)} pass; {changed} were changed")


def innocents(subject):
    """Each key draws from the variants of one fit."""
    rules = subject.rules
    draws = [rules.model_copy(update={"key": Key(number.to_bytes(2))}).drawn() for number in range(100 * KEYS)]
    for label, samples in (("held out", subject.held_out), ("another source", subject.other)):
        test = RedrawTest(rules, finder_for(rules).sites([one.text for one in samples]))
        exact = [test.p_value(drawn) < 0.05 for drawn in draws]
        binomial = sum(test.binomial(drawn)[0] < 0.05 for drawn in draws[:KEYS])
        print(f"{label}: p < 0.05 for {sum(exact[:KEYS])} of {KEYS} keys, and {fmean(exact):.1%} of {len(draws):,}")
        print(f"  the binomial test: {binomial} of {KEYS}")


def latency(subject):
    marker, rng, times = Marker(subject.rules), random.Random(0), []
    gc.freeze()  # As the proxy does.
    for _ in range(21):
        texts = [one.text for one in rng.sample(subject.held_out, 200)]
        if subject.settings.kind == "text":
            reply = "\n".join(texts)
        else:
            while "\n".join(texts[:-1]).count("\n") >= 199:
                texts.pop()
            reply = "```python\n{}\n```".format("\n".join(texts))
        started = time.perf_counter()
        marked = marker.mark(reply)
        times += [1000 * (time.perf_counter() - started)] * (marked != reply)
    print(f"{len(times) - 1} replies of 200 lines: median {median(times[1:]):.0f} ms, slowest {max(times[1:]):.0f} ms")


def study(subject, experiment):
    imitator = load_model(find_checkpoint(experiment.imitator)) if experiment.imitator else None
    print(to_markdown(list(run_experiment(subject.corpus, subject.settings, experiment, imitator, silent))))


PARTS = {
    "references": references,
    "innocents": innocents,
    "latency": latency,
    "ablations": lambda subject: study(subject, Experiment(queries=100)),
    "imitation": lambda subject: study(subject, IMITATORS[subject.settings.kind]),
}

if __name__ == "__main__":
    subject = Subject(*sys.argv[1:3])
    for part in sys.argv[3:] or list(PARTS)[subject.settings.kind == "text" :]:
        print(f"== {part}", flush=True)
        PARTS[part](subject)
