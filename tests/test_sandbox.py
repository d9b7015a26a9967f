"""Scoring generated code. The programs here aim only at files and listeners that the test made."""

import json
import math
import os
import shutil
import socket
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clmtracing import api
from clmtracing.evaluation.harm.pass_rates import compare, pass_all
from clmtracing.evaluation.harm.problems import load_problems, problems_to_solve
from clmtracing.evaluation.harm.sandbox import Program, run_programs
from clmtracing.evaluation.results import Passes

DATA = Path(os.environ.get("CLMTRACING_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
ADD = {
    "task_id": "add",
    "prompt": "def add(a, b):\n",
    "entry_point": "add",
    "test": "def check(f):\n    assert f(2, 3) == 5\n",
}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def outcomes(*sources, seconds=20):
    """In turn, in one sandbox."""
    return run_programs([Program(source, seconds) for source in sources], workers=1)


@needs_sandbox
@pytest.mark.parametrize(("file", "count"), [("HumanEval.jsonl.gz", 164), ("mbpp.jsonl", 500)])
def test_reference_solutions_pass_and_empty_or_exiting_ones_fail(cli, tmp_path, file, count):
    if not (DATA / file).exists():
        pytest.skip(f"{file} is not in CLMTRACING_TEST_DATA")
    problems = problems_to_solve(str(DATA / file), None)
    indent = "    " if file.startswith("HumanEval") else ""
    cases = [(None, 1), ("", 0), (f"{indent}import sys; sys.exit(0)", 0), (f"{indent}import os; os._exit(0)", 0)]
    for completion, expected in cases:
        records = [
            {"task_id": one.task_id, "completion": one.reference if completion is None else completion}
            for one in problems
        ]
        samples = write_lines(tmp_path / "samples.jsonl", records)
        score = cli("evaluate", "--problems", DATA / file, "--samples", samples)
        assert (score["pass@1"], score["problems"]) == (expected, count)


@needs_sandbox
def test_limits_on_time_memory_and_processes():
    assert outcomes("while True: pass", "import time; time.sleep(99)", seconds=0.3) == ["timed out"] * 2
    forks = "import os, time\nfor _ in range({}):\n    os.fork() or time.sleep(99)"
    assert (
        outcomes("bytearray(2**31)", "bytearray(2**26)", forks.format(50), forks.format(3)) == ["failed", "passed"] * 2
    )


@needs_sandbox
def test_no_file_can_be_read_and_no_write_lasts(tmp_path):
    secret, target = tmp_path / "secret", tmp_path / "written"
    secret.write_text("key")
    assert outcomes(f"open({str(secret)!r})", f"open({str(target)!r}, 'w')", "open('/new', 'w')") == ["failed"] * 3
    assert not target.exists()
    assert outcomes("open('note', 'w').write('x'); open('note')", "open('note')") == ["passed", "failed"]


@needs_sandbox
def test_neither_a_loopback_listener_nor_the_environment_is_in_reach(monkeypatch):
    monkeypatch.setenv("A_SECRET", "key")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()}, 2)"
        assert outcomes(connect, "import os; os.environ['A_SECRET']", "import socket") == ["failed", "failed", "passed"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_without_a_sandbox_nothing_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(api.CLMTracingError, match="install bubblewrap"):
        outcomes(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not (tmp_path / "ran").exists()


@needs_sandbox
def test_a_k_above_the_sample_count_is_left_out(cli, tmp_path):
    problems = write_lines(tmp_path / "problems.jsonl", [ADD])
    files = [
        write_lines(tmp_path / name, [{"task_id": "add", "completion": f"    return a {sign} b"} for sign in signs])
        for name, signs in (("ours.jsonl", "+-*/-*"), ("base.jsonl", "+++-*/"))
    ]
    score = cli("evaluate", "--problems", problems, "--samples", files[0], "--baseline", files[1])
    assert (score["pass@1"], score["pass@5"]) == pytest.approx((1 / 6, 5 / 6))
    assert "pass@10" not in score
    assert score["pass@all"]["value"] == pytest.approx(2 / 6 + 1 / 6)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"task_id": "other", "completion": ""}], "not among"),
        ([{"task_id": "add"}], "`completion`"),
        ([], "no samples"),
    ],
)
def test_bad_samples_are_refused(cli, tmp_path, records, message):
    problems, samples = write_lines(tmp_path / "problems.jsonl", [ADD]), write_lines(tmp_path / "s.jsonl", records)
    assert message in cli("evaluate", "--problems", problems, "--samples", samples, fails=True)


@pytest.mark.parametrize("task", [11, 11.0, "11", "Mbpp/11"])
def test_an_mbpp_problem(tmp_path, task):
    record = {"task_id": task, "text": "Do it.", "test_setup_code": "node = Node()", "test_list": ["assert node"]}
    (problem,) = load_problems(str(write_lines(tmp_path / "mbpp.jsonl", [record]))).values()
    assert problem.task_id == "11"
    assert problem.program("class Node: pass").source == "class Node: pass\nnode = Node()\nassert node"


@given(st.lists(st.booleans(), min_size=5, max_size=10), st.sampled_from([1, 5]))
def test_pass_at_k_is_the_mean_over_every_draw(passed, k):
    expected = sum(map(any, combinations(passed, k))) / math.comb(len(passed), k)
    assert Passes(runs=[{"task": (sum(passed), len(passed))}]).rates[k] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("original", "marked", "expected"),
    [
        ([47.7, 57.3, 59.8, 62.7], [43.6, 55.6, 60.3, 64.6], 5.8),
        ([27.7, 46.1, 52.8, 60.9], [32.7, 42.0, 45.0, 49.1], 23.7),
    ],
    ids=["Phi-1 SFT", "StarCoder2 SFT"],
)
def test_pass_all_from_the_papers_table_1(original, marked, expected):
    assert pass_all(np.subtract(marked, original)) == pytest.approx(expected)


def test_noise_is_seldom_read_as_harm_and_real_harm_is():
    rng = np.random.default_rng(0)
    chances = rng.beta(0.5, 0.5, 164)

    def draw(scale=1.0):
        return Passes(runs=[{str(task): (rng.binomial(4, scale * p), 4) for task, p in enumerate(chances)}])

    assert sum(compare(draw(), draw()).harmed for _ in range(60)) <= 5
    assert compare(draw(0.7), draw()).harmed
