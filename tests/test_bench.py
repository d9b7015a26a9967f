"""Attacks, baselines and studies, on a tiny model."""

import ast
import json

import pytest
import torch

from clmtracing import api
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.embedding.baselines import codemark
from clmtracing.embedding.baselines.rewrites import has_target, rewrite
from clmtracing.evaluation.attacks import weights
from clmtracing.evaluation.attacks.catalogue import KINDS
from clmtracing.evaluation.harm.completions import complete
from clmtracing.evaluation.harm.problems import problems_to_solve
from clmtracing.evaluation.studies.plans import TABLES
from clmtracing.progress import silent
from tests import tiny
from tests.conftest import register
from tests.test_sandbox import ADD, needs_sandbox, write_lines

TUNING = api.Tuning(steps=2, batch=2, tokens=24)


@pytest.fixture
def model(tiny_base):
    return load_model(find_checkpoint(str(tiny_base)))


@pytest.fixture
def problems(tmp_path):
    return str(
        write_lines(tmp_path / "problems.jsonl", [ADD, ADD | {"task_id": "again", "prompt": "def add(x, y):\n"}])
    )


def matrices(model):
    return [linear.matrix for linear in model.architecture.linears.values()]


def test_every_attack_runs_and_leaves_the_next_a_whole_copy(trained):
    harmless = api.Attack(kind="noise", strength=0)
    attacks = [
        harmless,
        *(api.ladder(kind, tuning=TUNING)[0 if kind == "averaging" else -1] for kind in KINDS),
        api.Attack(kind="merging", strength=1),
    ]
    first, *middle, merged, last = api.attack(trained, "w", "leaker", [*attacks, harmless])
    assert (first.detection.wsr, first.detection.verdict) == (1, "traced")
    assert last == first
    assert (merged.detection.verdict, merged.damage.kl, merged.damage.top1_agreement) == ("no-evidence", 0, 1)
    for one in middle:
        assert one.detection.verdict != "framed"
        if one.attack.family in {"weights", "tuning"}:
            assert (one.damage, one.detection) != (first.damage, first.detection), one.attack
    averaged, zeroed = (one for one in middle if one.attack.family == "collusion")
    assert averaged.detection.verdict != "no-evidence"
    assert (zeroed.detection, zeroed.damage) == (averaged.detection, averaged.damage)


def test_attacks_from_the_command_line(cli, trained):
    found = cli("attack", "w", "leaker", "quantisation", "--strengths", 8, 2)["attacks"]
    assert found[0]["damage"]["kl"] < found[1]["damage"]["kl"]
    assert "needs 3 recipients" in cli("attack", "w", "leaker", "averaging", fails=True)
    assert "whole number" in cli("attack", "w", "leaker", "quantisation", "--strengths", 3.5, fails=True)


@pytest.mark.parametrize("oddness", [weights.idleness, weights.similarity, weights.alignment])
def test_resetting_neurons_finds_a_planted_one(model, oddness):
    mlp = model.architecture.mlp(2)
    if oddness is weights.idleness:
        mlp.up.matrix[7] = 0
    elif oddness is weights.similarity:
        mlp.gate.matrix[7] = mlp.gate.matrix[8]
    else:
        mlp.out.matrix[:, 7] = model.head.weight[99] - model.head.weight.mean(0)
    weights.reset_neurons(model, 1 / (4 * 192), oddness)
    dead = [torch.where(~model.architecture.mlp(block).out.matrix.any(0))[0].tolist() for block in range(4)]
    assert dead in ([[], [], [7], []], [[], [], [7, 8], []])


def test_quantising_leaves_that_many_levels_in_a_group(model):
    weights.quantise(model, 2)
    assert {len(group.unique()) for group in matrices(model)[0].reshape(-1, 32)} <= {3, 4}


@pytest.mark.parametrize("prune", [weights.prune_by_magnitude, weights.prune_by_activation])
def test_pruning_zeroes_its_share(model, prune):
    prune(model, 0.3)
    assert [float((matrix == 0).float().mean()) for matrix in matrices(model)] == pytest.approx([0.3] * 28, abs=0.01)


@pytest.mark.parametrize(("across", "place"), [(None, (5, 7)), (1, (5, slice(None))), (0, (slice(None), 7))])
def test_resetting_finds_a_planted_outlier_and_nothing_else(model, across, place):
    matrix = matrices(model)[3]
    matrix[place] = 9
    expected = [one.clone() for one in matrices(model)]
    expected[3][place] = 0
    count = sum(one.numel() // (1 if across is None else one.shape[across]) for one in expected)
    weights.reset_outliers(model, 1 / count, across)
    assert all(map(torch.equal, matrices(model), expected))


@pytest.mark.parametrize(
    ("variant", "source", "marked"),
    [
        ("b1", "a = []\nfor i in range(3): a += [i]\n", "a = list()\nfor i in range(0, 3): a += [i]\n"),
        ("b2", "a = abs(-1)\nprint(a, a)\n", "a = abs.__call__(-1)\nprint(a, a, flush=True)\n"),
        ("b2", "'a'.upper()\nprint(i for i in [])", "'a'.upper.__call__()\nprint((i for i in []), flush=True)"),
        ("b1", "range(3)\na = []\n", None),
        ("b2", "print(abs(1))\n", None),
        ("b1", "a = [] range(", None),
    ],
)
def test_codemarks_rewrites(variant, source, marked):
    pair = rewrite(source, variant)
    assert (pair and "".join(pair.marked)) == marked
    if pair:
        ast.parse(marked)
        assert "".join(pair.plain) == source
        assert has_target(pair.marked[1], variant)
        assert not has_target(pair.plain[1], variant)


def test_codemarks_t_test_needs_a_difference(workspace):
    design, hit, miss = register(workspace, method="codemark-b1").design, "(0, n)", "(n)"
    assert codemark.p_value(design, [hit] * 8 + [miss] * 8) < 1e-6
    assert codemark.p_value(design, [hit] * 7 + [miss] * 8 + [hit]) < 0.01
    assert [codemark.p_value(design, [one] * 16) for one in (hit, miss)] == [1, 1]


def test_a_method_that_names_nobody_cannot_be_issued(cli, tiny_base):
    assert "only in a study" in cli("embed", tiny_base, "--name", "w", "--method", "codemark-b1", fails=True)


def test_generation_goes_on_after_a_cut_line(model, problems, tmp_path):
    some, sampling, file = (
        problems_to_solve(problems, None),
        api.Sampling(completions=3, max_tokens=4),
        tmp_path / "out",
    )
    complete(model, some, sampling, file, silent)
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(lines[:2]) + lines[2][:9])
    assert list(map(len, complete(model, some, sampling, file, silent).values())) == [3, 3]
    assert file.read_text().startswith("".join(lines[:2]))
    assert len([json.loads(line) for line in file.read_text().splitlines()]) == 6


@needs_sandbox
def test_harm_generates_the_bases_completions_once(cli, trained, problems):
    for recipient in ("leaker", "honest"):
        found = cli("harm", "w", recipient, "--problems", problems, "--max-tokens", 4)
    assert found["kl"] > 0
    assert 0.5 < found["top1_agreement"] <= 1
    assert found["problems"][problems]["harm beyond noise"] is False
    assert len(list(trained.folder.glob("cache/completions-*"))) == 3


@needs_sandbox
def test_a_study_resumes_and_renders_every_table(cli, workspace, tiny_base, problems, tmp_path):
    programs = [f"v{number} = []\nfor i in range({number}):\n    pass" for number in range(12)]
    corpus = write_lines(tmp_path / "corpus.jsonl", programs)
    brief = tiny.OPTIONS["per-recipient"] | {"preset": "paper", "steps": 2}
    plan = api.Plan(
        models={str(tiny_base): {"t": 9}},
        methods={
            "carrier": tiny.OPTIONS["carrier"],
            "srw": brief,
            "srw-5": brief | {"code_length": 5},
            "samples-only": {"method": "samples-only", "steps": 2},
            "codemark-b1": {"method": "codemark-b1", "samples": str(corpus), "steps": 2},
        },
        attacks=[*api.ladder("averaging", [2]), *api.ladder("lora", [1e-3], TUNING)],
        unattacked=["srw-5", "samples-only"],
        problems={"Sums": problems},
        sampling=api.Sampling(max_tokens=4),
        probes=2,
        drift_texts=2,
        recipients=20,
    )

    def interrupt(update):
        if update.done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.study(workspace, "mine", plan, progress=interrupt)
    before = api.get_study(workspace, "mine").results
    assert len(before) == 3
    (tmp_path / "mine.json").write_text(plan.model_dump_json())
    found = cli("study", "--plan", tmp_path / "mine.json")
    results = api.get_study(workspace, "mine").results
    assert results[:3] == before
    assert found["measured"] == found["cells"] == 18
    assert len(found["tables"]) == 1 + len(TABLES)
    overview = {row["measure"]: row for row in found["tables"]["Every method"]}
    assert overview["WSR, unattacked"]["carrier"] == "100 T"
    assert overview["WSR, unattacked"]["srw"] == "0"
    assert all(torch.__version__.startswith(result.versions["torch"]) and result.model.sha256 for result in results)

    assert "another plan" in cli("study", "mine", fails=True)
    api.study(workspace, "narrow", plan.for_tables([3]))
    assert api.get_study(workspace, "narrow").results == results[:3]
    files = cli("tables", "mine", "--out", tmp_path / "tables")["files"]
    assert len(files) == 1 + 3 * (1 + len(TABLES))
    assert "\\toprule" in (tmp_path / "tables/table-6.tex").read_text()


def test_the_papers_preset_has_the_papers_settings():
    plan = api.make_plan(api.Choices(preset="paper"))
    found = [(one.t, one.beta, one.negatives) for one in (plan.settings(model, "srw") for model in plan.models)]
    assert found == [(300, 1, 10), (300, 1e-5, 25), (450, 1e-3, 10)]
    assert {plan.settings("microsoft/phi-1", method).code_length for method in TABLES[4].methods} == {5, 10, 15}
