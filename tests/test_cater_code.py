"""Rewrites of Python keep its meaning, and the conditions that chose them."""

import ast
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clmtracing.cater.code.reader import CodeReader, code_equivalents
from clmtracing.cater.passages import find_passages, replace_passages
from clmtracing.evaluation.harm.problems import load_problems
from clmtracing.evaluation.harm.sandbox import Program, run_programs
from clmtracing.watermark.stdlib_samples import stdlib_samples
from tests.corpora import programs
from tests.test_sandbox import DATA, needs_sandbox

READER = CodeReader(code_equivalents([], set_size=4))


def read(source):
    return next(READER.read([source]))


def flipped(source):
    sites, write = read(source)
    return write([(site.form + 1) % len(site.equivalents.forms) for site in sites])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x = r'a' 'b'", 'x = r"a" "b"'),
        ("x = [0.5]", "x = [.5]"),
        ("f([], y={})", "f(list(), y=dict())"),
        ("range(n)", "range(0, n)"),
        ("enumerate(x, 1)", "enumerate(x, start=1)"),
        ("if a not in b: pass", "if (not a in b): pass"),
        ("for a, b in c: pass", "for (a, b) in c: pass"),
        ("def f(): return a, b", "def f(): return (a, b)"),
        ("while a < -1: a - -b", "while (a<-1): a--b"),
    ],
)
def test_each_form_is_written_as_the_other(one, other):
    assert (flipped(one), flipped(other)) == (other, one)


def test_a_local_is_renamed_everywhere_and_nothing_else_is():
    source = "def f():\n    {0}, y = g(result=1).result\n    print(f'{{{0}}}', lambda: {0})\nresult = 2\n"
    assert flipped(source.format("result")) == source.format("res")


@pytest.mark.parametrize(
    "source",
    [
        "x = 'it\\'s', \"it's\", '''long'''",
        "x = f\"{d['k']} {a+b=}\"",
        "[] = x",
        "list = tuple\nx = []",
        "def f(range): range(3)",
        "from numpy import *\nround(x, 2)",
        "range(*a); range(1, n); range(0, n, 2)",
        "x = (a not in b) is c",
        "def f(): return (yield)",
        "def f(): return (x for x in y)",
        "def f(): return ()",
        "if (y := f()): pass",
        "if (a and\n b): pass",
        "def f(result): result = 1",
        "def f(x=result): result = 1",
        "def f():\n global result\n result = 1",
        "def f():\n result = 1\n print(res)",
        "def f():\n result = 1\n print(locals())",
        "def f():\n result = 1\n print(f'{result=}')",
        "def f():\n result = 1\n log(t'{result}')",
        "x = t\"{d['k']} {a+b}\"",
        "def f():\n result = 1\n def g(result): pass",
        "def f():\n import result\n result = 1",
        "def f():\n class A:\n  result = 1",
        "def f():\n print(result, [1 for result in x])",
        "def f():\n print(result)\n def g():\n  result = 1",
        "def f(:\n x = 'a'",
        "x = " + "+".join(["a"] * 2000),
        "x = " + "[" * 150 + "'a'" + "]" * 150,
    ],
)
def test_what_is_not_provably_safe_is_left_alone(source):
    assert flipped(source) == source


SOURCES = [*programs()[:40], *(one.text for one in stdlib_samples("held-out")[:300] if not one.request)]


@given(st.sampled_from(SOURCES), st.randoms())
def test_no_rewrite_changes_a_condition(source, rng):
    sites, write = read(source)
    forms = [rng.randrange(len(site.equivalents.forms)) for site in sites]
    assert read(write(forms)).sites == [site._replace(form=form) for site, form in zip(sites, forms, strict=True)]


@given(st.sampled_from(programs()), st.integers(-3, 3), st.integers(-3, 3))
def test_a_rewritten_program_gives_the_same_results(source, a, b):
    def run(code):
        exec(code, scope := {})
        return scope[ast.parse(code).body[0].name](a, b)

    assert flipped(source) != source
    assert run(flipped(source)) == run(source)


@needs_sandbox
@pytest.mark.parametrize("file", ["HumanEval.jsonl.gz", "mbpp.jsonl"])
def test_reference_solutions_pass_with_every_site_changed(file):
    if not (DATA / file).exists():
        pytest.skip(f"{file} is not in CLMTRACING_TEST_DATA")
    problems = random.Random(0).sample(list(load_problems(str(DATA / file)).values()), 160)
    solutions = [(one.before + one.reference).replace("\r\n", "\n") for one in problems]
    marked = list(map(flipped, solutions))
    assert sum(map(str.__ne__, marked, solutions)) > 140
    assert set(
        run_programs([Program(f"{code}\n{one.after}", 60) for code, one in zip(marked, problems, strict=True)])
    ) == {"passed"}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_prose_and_python_are_found_inside_lists_and_quotes(end):
    template = (
        "# {t}\n\n1. {t} `y = 1`\n\n   ```py\n   {c} = 1\n\n   ```\n\n> ```\n> def {c}(): pass\n> ```\n\n"
        '```\n{{"old": 1}}\n```\n\n```js\nif (old): pass\n```\n\n    old\n\nlet old = 1\n\n{t}'
    ).replace("\n", end)
    reply = template.format(t="old", c="old")
    changes = [(one, one.text.replace("old", one.kind)) for one in find_passages(reply)]
    assert replace_passages(reply, changes) == template.format(t="text", c="code")


@pytest.mark.parametrize("reply", ['{"a": "b"}', 'System.out.println("a");', "def f(:\n    x = 'a'"])
def test_what_only_looks_like_python_is_no_code(reply):
    assert not [one for one in find_passages(reply) if one.kind == "code"]


def test_a_suspects_code_is_read_up_to_where_it_was_cut():
    (found,) = find_passages("```python\ndef f():\n    x = 1\n    if x:\n        g(x,", cut_short=True)
    assert found.text == "def f():\n    x = 1\n"


@given(st.lists(st.sampled_from(["```", "py", "\n", "\r", "> ", "- ", "\t", "  ", "x", "def f(): 1", "\0", "\f", "#"])))
def test_passages_put_back_unchanged_give_the_reply(parts):
    reply = "".join(parts)
    assert replace_passages(reply, [(one, one.text) for one in find_passages(reply)]) == reply
