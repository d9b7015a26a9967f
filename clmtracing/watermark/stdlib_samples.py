"""Samples that need no download: the documented functions of the running Python's standard library."""

import ast
import random
import sysconfig
import textwrap
import warnings
import zlib
from functools import cache
from pathlib import Path
from typing import Literal

from clmtracing.errors import CLMTracingError
from clmtracing.watermark.samples import Sample

_REQUESTS = (
    "Write a Python function `{name}`. {summary}",
    "{summary} Call it {name}.",
    "How would you implement {name} in Python? {summary}",
    "Please write code for this task: {summary}",
    "I need a function named {name}. It should do this: {summary}",
    "Implement the following in Python.\n\n{summary}",
)
_MODULES_PER_SPLIT = 60


@cache
def stdlib_samples(split: Literal["train", "held-out"]) -> tuple[Sample, ...]:
    """Half are plain code, half a request with its answer. No module is in both splits."""
    modules = [
        path
        for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
        if (zlib.crc32(path.name.encode()) % 3 == 0) == (split == "held-out")
    ]
    rng = random.Random(split)
    rng.shuffle(modules)
    samples = [sample for path in modules[:_MODULES_PER_SPLIT] for sample in _module_samples(path, rng)]
    if not samples:
        raise CLMTracingError("This Python ships without its standard library's source: give samples of your own.")
    if split == "held-out":  # A few functions are defined in two modules.
        trained = {sample.text for sample in stdlib_samples("train")}
        samples = [sample for sample in samples if sample.text not in trained]
    rng.shuffle(samples)
    return tuple(samples)


@cache
def stdlib_prose() -> tuple[str, ...]:
    """Paragraphs of English, from the language reference that `help()` shows."""
    from pydoc_data.topics import topics

    paragraphs = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return tuple(dict.fromkeys(paragraph[:600] for paragraph in paragraphs if len(paragraph) > 120))


def _module_samples(path: Path, rng: random.Random) -> list[Sample]:
    source = path.read_text(encoding="utf-8")
    lines = source.split("\n")
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    samples = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef) or node.name.startswith("_"):
            continue
        summary = " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())
        if not 20 <= len(summary) <= 160 or len(node.body) < 2:
            continue
        if rng.random() < 0.5:
            samples.append(Sample("", textwrap.dedent("\n".join(lines[node.lineno - 1 : node.end_lineno]))))
        else:
            node.body, node.decorator_list = node.body[1:], []
            request = rng.choice(_REQUESTS).format(name=node.name, summary=summary)
            samples.append(Sample(request, f"```python\n{ast.unparse(node)}\n```"))
    return samples
