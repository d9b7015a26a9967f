"""CATER's optimiser, its test, and its commands."""

import itertools
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from clmtracing import api
from clmtracing.cater.marking import finder_for
from clmtracing.cater.optimiser import solve
from clmtracing.cater.statistics import RedrawTest
from clmtracing.cater.text.synonyms import read_synonyms
from clmtracing.watermark.stdlib_samples import stdlib_prose
from clmtracing.workspace.cater import get_rules
from tests.corpora import programs, write_corpus
from tests.servers import openai, running


@pytest.fixture(scope="module")
def _fitted_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cater")
    workspace = api.Workspace(folder / "workspace")
    api.cater_fit(workspace, str(write_corpus(folder / "corpus.jsonl")), "c", api.CaterSettings(kind="code"))
    return workspace


@pytest.fixture
def fitted(_fitted_once, tmp_path):
    return api.Workspace(shutil.copytree(_fitted_once.folder, tmp_path / "workspace"))


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(2, 4), st.sampled_from([0, 0.01, 1]), st.booleans())
def test_the_solvers_optimum_is_brute_forces(seed, conditions, forms, distinct, tilted):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 40, (conditions, forms)) + np.eye(forms, dtype=int)[0]
    tilt = tilted * rng.normal(0, 0.01, counts.shape)
    w, c = (counts / counts.sum(1, keepdims=True)).T, counts.sum(1) / counts.sum()

    def equation_3(choice):
        x = np.eye(forms)[list(choice)].T
        return np.square(w @ c - x @ c).sum() - distinct / conditions * np.square(w - x).sum() + (tilt.T * x).sum()

    best = min(map(equation_3, itertools.product(range(forms), repeat=conditions)))
    assert equation_3(solve(counts, distinct, tilt)) == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("style", [str, lambda code: code.replace('"', "'").replace("a+b", "a + b")])
def test_no_style_makes_small_p_values_likelier_than_they_say(fitted, style):
    rules = get_rules(fitted, "c")
    rules.sets = rules.sets[:2]
    found = finder_for(rules).sites([style(code) for code in programs(100, seed=1)])
    test = RedrawTest(rules, found)
    every = np.array(
        [test.p_value(drawn) for drawn in itertools.product(*(range(len(one.variants)) for one in rules.sets))]
    )
    assert every.min() < 0.05
    assert all((every <= p).mean() == pytest.approx(p) for p in np.unique(every))


def test_apply_and_verify_tell_marked_from_clean_and_one_customer_from_another(cli, fitted, tmp_path):
    clean = write_corpus(tmp_path / "clean.jsonl", programs(100, seed=1))
    for customer in ("Acme", "Bolt"):
        applied = cli("cater", "apply", "c", clean, "--out", tmp_path / f"{customer}.jsonl", "--customer", customer)
        assert applied["changed"] > 90
    assert [json.loads(line)["id"] for line in (tmp_path / "Bolt.jsonl").read_text().splitlines()] == list(range(100))
    assert (
        cli("cater", "apply", "c", tmp_path / "Bolt.jsonl", "--out", tmp_path / "again.jsonl", "--customer", "bolt")[
            "changed"
        ]
        == 0
    )

    found = cli("cater", "verify", "c", tmp_path / "Bolt.jsonl")
    assert (found["verdict"], found["customer"], found["hits"]) == ("imitation", "Bolt", found["occurrences"])
    assert found["p_value"] == pytest.approx(
        3 * cli("cater", "verify", "c", tmp_path / "Bolt.jsonl", "--customer", "Bolt")["p_value"], abs=0
    )
    assert found["curve"][-1][:2] == [100, found["p_value"]]
    assert cli("cater", "verify", "c", tmp_path / "Bolt.jsonl", "--customer", "Acme")["verdict"] == "no-evidence"
    innocent = cli("cater", "verify", "c", clean)
    assert innocent["verdict"] == "no-evidence"
    assert (
        innocent["binomial_p_value"]
        == binomtest(innocent["hits"], innocent["occurrences"], innocent["null_rate"]).pvalue
    )

    shown = cli("cater", "show", "c")
    assert (shown["customers"], len(shown["sets"])) == (["Acme", "Bolt"], 10)
    assert all(one["rules"] is None for one in shown["sets"])
    assert all(bound <= count for one in shown["sets"] for bound, count in one["undecidable"].values())
    assert np.median([abs(np.log(ratio)) for one in shown["sets"] for ratio in one["ratios"]]) < 0.1


def test_an_endpoint_and_a_model_are_questioned(cli, fitted, tiny_base, tmp_path):
    mark, answers = api.cater_marker(fitted, "c"), iter(programs(100, seed=2))
    with running(openai(lambda prompt: f"Here:\n```python\n{mark(next(answers))}```", ["chat/completions"])) as suspect:
        assert cli("cater", "verify", "c", suspect.url, "--queries", 60)["verdict"] == "imitation"
        echoed = tmp_path / "prompts.json"
        echoed.write_text(json.dumps([{"instruction": mark(code), "output": "x"} for code in programs()]))
        assert "copied their style" in cli("cater", "verify", "c", suspect.url, "--prompts", echoed, fails=True)
    with running(openai(lambda prompt: "")) as mute:
        assert "empty replies" in cli("cater", "verify", "c", mute.url, "--queries", 3, fails=True)
    assert cli("cater", "verify", "c", tiny_base, "--queries", 3, "--reply-tokens", 4)["verdict"] == "no-evidence"


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ('{"text": "Only prose."}', ["fit", "{}", "--name", "n", "--kind", "code"], "no Python that parses"),
        ('{"text": "def f(): pass"}', ["fit", "{}", "--name", "n", "--kind", "code"], "give a larger one"),
        ("", ["fit", "{}", "--name", "C", "--kind", "code"], "already exist"),
        ("", ["verify", "c", "{}"], "holds no text"),
        ("", ["verify", "c", "{}", "--customer", "Acmee"], "customer named"),
        ("", ["verify", "other", "{}"], "no CATER rules named"),
        ('{"text": "a"}\n{"text": 3}', ["apply", "c", "{}", "--out", "{}.out"], "Record 2"),
        ("", ["apply", "c", "{}", "--out", "{}"], "already exists"),
        ("", ["apply", "c", "{}", "--also", "c", "--out", "{}.out"], "at most one"),
        ("", ["proxy", "c", "--upstream", "a-folder"], "URL of your model's server"),
    ],
)
def test_bad_input_gives_one_clear_line(cli, fitted, tmp_path, content, arguments, message):
    (file := tmp_path / "in.jsonl").write_text(content)
    assert message in cli("cater", *(argument.format(file) for argument in arguments), fails=True)
    assert not (tmp_path / "in.jsonl.out").exists()


@contextmanager
def proxying(workspace, *arguments):
    command = [sys.executable, "-m", "clmtracing", "cater", "proxy", *arguments, "--port", "0"]
    with subprocess.Popen([*command, "--workspace", workspace.folder], stdout=subprocess.PIPE, text=True) as proxy:
        try:
            with httpx.Client(base_url=proxy.stdout.readline().split()[-1], timeout=60) as client:
                yield client
        finally:
            proxy.terminate()


def test_the_proxy_marks_plain_and_streamed_replies_and_leaks_no_unmarked_one(fitted):
    reply = f"Here it is:\n\n```python\n{programs()[0]}```"

    def upstream(request):
        if request.method == "GET":
            return 200, {"data": [{"id": "m"}]}
        if request.body.get("model") == "busy":
            return 429, {"error": "later"}, {"Retry-After": "3"}
        if request.body.get("model") == "odd":
            return 200, reply
        if request.body.get("stream"):
            events = [
                {"choices": [{"index": 0, "delta": {"content": reply[at : at + 7]}}]} for at in range(0, len(reply), 7)
            ]
            lines = [*map(json.dumps, [*events, {"choices": [], "usage": {"total_tokens": 9}}]), "[DONE]"]
            return 200, "".join(f"data: {line}\r\n\r\n" for line in lines), {"Content-Type": "text/event-stream"}
        choice = {"text": reply} if "prompt" in request.body else {"message": {"content": reply}}
        return 200, {"id": "kept", "choices": [choice | {"logprobs": {"tokens": [reply]}}]}

    expected = api.cater_marker(fitted, "c")(reply, "Bäcker")
    assert expected not in {reply, api.cater_marker(fitted, "c")(reply)}
    with (
        running(upstream) as server,
        proxying(fitted, "c", "--upstream", server.url, "--customer-header", "X-Who") as client,
    ):
        assert client.post("/chat/completions", json={}).status_code == 400
        client.headers = {"X-Who": "Bäcker".encode(), "Authorization": "Bearer theirs"}
        choice = {"message": {"content": expected}, "logprobs": None}
        assert client.post("/chat/completions", json={}).json() == {"id": "kept", "choices": [choice]}
        assert (server.seen[-1].path, server.seen[-1].headers["Authorization"]) == (
            "/v1/chat/completions",
            "Bearer theirs",
        )
        assert client.post("/completions", json={"prompt": "x"}).json()["choices"][0]["text"] == expected
        *events, usage, done = client.post("/chat/completions", json={"stream": True}).text.strip().split("\n\n")
        assert "".join(json.loads(event[6:])["choices"][0]["delta"]["content"] for event in events) == expected
        assert (json.loads(usage[6:])["usage"], done) == ({"total_tokens": 9}, "data: [DONE]")
        busy = client.post("/completions", json={"model": "busy"})
        assert (busy.status_code, busy.headers["Retry-After"]) == (429, "3")
        assert client.post("/completions", json={"model": "odd"}).status_code == 502
        assert client.post("/responses", json={}).status_code == 404
        assert client.get("/models").json() == {"data": [{"id": "m"}]}


def test_a_study_trains_an_imitator_for_each_ablation(cli, tiny_base, tmp_path):
    corpus = write_corpus(tmp_path / "corpus.jsonl", programs()[:60])
    options = ["--kind", "code", "--sets", 2, "--ablations", "distinct"]
    direct = cli("cater", "study", corpus, *options)["rows"]
    assert [row["distinct"] for row in direct] == [0.01, 0]
    assert direct[0]["marked: p"] < 0.01 < direct[0]["clean: p"]
    imitated = cli("cater", "study", corpus, *options, "--imitator", tiny_base, "--steps", 1, "--reply-tokens", 2)[
        "rows"
    ]
    assert [(row["replies"] > 10, row["marked: p"] > 0.01) for row in imitated] == [(True, True)] * 2


@pytest.fixture(scope="module")
def prose(tmp_path_factory):
    pytest.importorskip("en_core_web_sm")
    return write_corpus(tmp_path_factory.mktemp("prose") / "prose.jsonl", stdlib_prose())


@pytest.mark.parametrize("options", [["--order", 3], ["--conditions", "dependency"]])
def test_text_is_marked_by_conditions_that_marking_leaves_as_they_were(cli, fitted, prose, tmp_path, options):
    (tmp_path / "own.csv").write_text("word,synonym\nonly,just,\n\nCalled; named\nerror,fault\nalso\ttoo\n")
    cli("cater", "fit", prose, "--name", "t", "--kind", "text", "--synonyms", tmp_path / "own.csv", *options)
    mark, finder = api.cater_marker(fitted, "t", "c"), finder_for(get_rules(fitted, "t"))
    marked = [mark(text) for text in stdlib_prose()]
    before, after = ([site for sites in finder.sites(texts) for site in sites] for texts in (stdlib_prose(), marked))
    assert [site.context for site in before] == [site.context for site in after]
    assert before != after
    assert "an fault" not in " ".join(marked)
    found = cli("cater", "verify", "t", write_corpus(tmp_path / "marked.jsonl", marked))
    assert found["hits"] == found["occurrences"] > 100

    text, new_text = next(pair for pair in zip(stdlib_prose(), marked, strict=True) if pair[0] != pair[1])
    reply = "{0}\n\n```python\n# {1}\n{2}```\n`{1}`"
    assert mark(reply.format(text, text, programs()[0])) == reply.format(new_text, text, mark(programs()[0]))


def test_wordnets_sets_are_disjoint_synonyms_from_the_corpus(cli, prose):
    if not Path(api.CaterSettings(kind="text").wordnet).exists():
        pytest.skip("no WordNet")
    sets = [set(one["forms"]) for one in cli("cater", "fit", prose, "--name", "t", "--kind", "text")["sets"]]
    assert {"usually", "normally"} in sets
    assert {"instead", "rather"} not in sets
    assert len(set().union(*sets)) == 2 * len(sets)


@pytest.mark.parametrize(
    ("content", "message"),
    [("My list\nbig,large", "Line 1"), ("big large\nbig huge", "repeats 'big'"), ("", "no synonyms")],
)
def test_an_unclear_list_of_synonyms_is_refused(tmp_path, content, message):
    (tmp_path / "own.txt").write_text(content)
    with pytest.raises(api.CLMTracingError, match=message):
        read_synonyms(str(tmp_path / "own.txt"))
