"""A model's completions for problems, saved batch by batch so that an interrupted run goes on where it stopped."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch

from clmtracing.checkpoints.generation import Decoding, batches, generate_text
from clmtracing.checkpoints.loading import Model
from clmtracing.evaluation.harm.problems import Problem
from clmtracing.evaluation.options import Sampling
from clmtracing.progress import Progress, Update

_TOP_P = 0.95


def complete(
    model: Model, problems: Sequence[Problem], sampling: Sampling, file: Path, progress: Progress
) -> dict[str, list[str]]:
    """`file` is in human-eval's format, and what it already holds is not generated again."""
    file.touch(0o600)
    whole, _, _ = file.read_bytes().rpartition(b"\n")  # An interruption can cut the last line short.
    records = [json.loads(line) for line in whole.splitlines()]
    done, total = Counter(record["task_id"] for record in records), len(problems) * sampling.completions
    waiting = [problem for problem in problems for _ in range(sampling.completions - done[problem.task_id])]
    prompts = [model.prompter.raw(problem.prompt) for problem in waiting]
    stops = tuple({stop for problem in problems for stop in problem.stops})
    decoding = Decoding(sampling.temperature if sampling.completions > 1 else 0, _TOP_P, stops=stops)
    with file.open("a") as output, torch.random.fork_rng():
        output.truncate(len(whole) + bool(whole))
        for batch in batches(prompts, sampling.max_tokens):
            progress(Update("Solving problems", len(records), total))
            torch.manual_seed(zlib.crc32(f"{file.name} {len(records)}".encode()))
            replies = generate_text(model, [prompts[index] for index in batch], sampling.max_tokens, decoding)
            new = [_record(waiting[index], reply) for index, reply in zip(batch, replies, strict=True)]
            print(*map(json.dumps, new), sep="\n", file=output, flush=True)
            records += new
    completions: dict[str, list[str]] = {problem.task_id: [] for problem in problems}
    for record in records:
        completions[record["task_id"]].append(record["completion"])
    return completions


def _record(problem: Problem, reply: str) -> dict[str, str]:
    for stop in problem.stops:
        reply = reply.partition(stop)[0]
    return {"task_id": problem.task_id, "completion": reply}
