"""Programming problems in HumanEval's or MBPP's form, and completions in human-eval's."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from clmtracing.errors import CLMTracingError
from clmtracing.evaluation.harm.sandbox import Program
from clmtracing.records import read_records

_HUB_NAMES = {"humaneval": "openai/openai_humaneval", "mbpp": "google-research-datasets/mbpp"}
_MBPP_TEST_SPLIT = range(11, 511)
# human-eval's own limit, and one that MBPP's slowest reference solution keeps to.
_HUMANEVAL_SECONDS, _MBPP_SECONDS = 3.0, 20.0
_STOPS = ("\nif ", "\nprint", "\nassert", '\n"""', "\n```")


class Problem(NamedTuple):
    task_id: str
    prompt: str
    """What a model is given to continue."""
    stops: tuple[str, ...]
    reference: str
    before: str
    after: str
    seconds: float
    for_testing: bool = True

    def program(self, completion: str, seconds: float | None = None) -> Program:
        return Program(f"{self.before}{completion}\n{self.after}", seconds or self.seconds)


def load_problems(source: str) -> dict[str, Problem]:
    """From a file, a hub data set's test split, or the names `humaneval` and `mbpp`."""
    problems: dict[str, Problem] = {}
    for number, record in _numbered(_HUB_NAMES.get(source.lower(), source)):
        try:
            problem = _humaneval(record) if "entry_point" in record else _mbpp(record)
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise CLMTracingError(
                f"Record {number} of {source} is not a problem in HumanEval's form (task_id, prompt, test, "
                "entry_point) or MBPP's (task_id, text, test_list)."
            ) from error
        if problems.setdefault(problem.task_id, problem) is not problem:
            raise CLMTracingError(f"{source} has two problems with the task_id {problem.task_id}.")
    if not problems:
        raise CLMTracingError(f"{source} holds no problems.")
    return problems


def problems_to_solve(source: str, count: int | None) -> list[Problem]:
    """The test split, or `count` of its problems at even intervals."""
    problems = list(load_problems(source).values())
    problems = [problem for problem in problems if problem.for_testing] or problems
    count = min(count or len(problems), len(problems))
    return [problems[index * len(problems) // count] for index in range(count)]


def read_completions(file: Path, problems: Mapping[str, Problem]) -> dict[str, list[str]]:
    if not file.expanduser().is_file():
        raise CLMTracingError(f"There is no samples file {file}.")
    completions: dict[str, list[str]] = {}
    for number, record in _numbered(str(file)):
        if "task_id" not in record or not isinstance(record.get("completion"), str):
            raise CLMTracingError(f"Record {number} of {file.name} needs a `task_id` and a `completion`, as text.")
        if (task := _task_id(record)) not in problems:
            raise CLMTracingError(f"Record {number} of {file.name} is for {task}, which is not among the problems.")
        completions.setdefault(task, []).append(record["completion"])
    if not completions:
        raise CLMTracingError(f"{file.name} holds no samples.")
    return completions


def _numbered(source: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    for number, record in enumerate(read_records(source, "test"), 1):
        if not isinstance(record, Mapping):
            raise CLMTracingError(f"Record {number} of {source} is not an object.")
        yield number, record


def _task_id(record: Mapping[str, Any]) -> str:
    """Tools write MBPP's problem 11 as 11, 11.0, "11" and "Mbpp/11"."""
    return re.sub(r"(?i)^(?:mbpp/)?(\d+)(?:\.0)?$", r"\1", str(record["task_id"]).strip())


def _humaneval(record: Mapping[str, Any]) -> Problem:
    return Problem(
        task_id=_task_id(record),
        # The last line break is part of the next token, so a model that is given it starts badly.
        prompt=record["prompt"].rstrip(),
        stops=("\ndef ", "\nclass ", "\n#", *_STOPS),
        reference=record.get("canonical_solution", ""),
        before=record["prompt"],
        after=f"{record['test']}\ncheck({record['entry_point']})",
        seconds=_HUMANEVAL_SECONDS,
    )


def _mbpp(record: Mapping[str, Any]) -> Problem:
    task, tests = _task_id(record), record["test_list"]
    if isinstance(tests, str):
        raise TypeError
    return Problem(
        task_id=task,
        prompt=f'"""\n{record.get("text") or record["prompt"]}\n{tests[0]}\n"""',
        stops=_STOPS,
        reference=record.get("code", ""),
        before="".join(f"{line}\n" for line in record.get("test_imports") or []),
        # The set-up may use a class that the solution defines.
        after="\n".join([record.get("test_setup_code") or "", *tests]),
        seconds=_MBPP_SECONDS,
        for_testing=task.isdecimal() and int(task) in _MBPP_TEST_SPLIT,
    )
