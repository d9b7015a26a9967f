import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.robustness.harm import neuron_peaks
from clmtracing import api
from clmtracing.checkpoints.folders import find_checkpoint
from clmtracing.checkpoints.loading import load_model
from clmtracing.serving import serve
from tests import tiny
from tests.servers import openai, running

COMMAND = [sys.executable, "-m", "clmtracing"]


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


@pytest.mark.slow
def test_the_whole_job_on_a_real_model(cli, tmp_path):
    """distilgpt2 has Conv1D layers, no gate and no chat template."""
    summary = cli("embed", "distilbert/distilgpt2", "--name", "w", "--preset", "quick")
    assert summary["checks"]["kl"] < 0.05
    (tmp_path / "list.csv").write_bytes(b"\xef\xbb\xbfid;Name\r\n1;Acme Ltd\r\n;\r\n2;Bolt\r\n")
    assert cli("issue", "w", "Cog", "--from", tmp_path / "list.csv")["recipients"] == ["Cog", "Acme Ltd", "Bolt"]
    cli("export", "w", "acme ltd", "--out", tmp_path / "copy")
    with serve(load_model(find_checkpoint(str(tmp_path / "copy")))) as url:
        assert cli("trace", "w", url)["recipients"] == ["Acme Ltd"]
    assert cli("trace", "w", "distilbert/distilgpt2")["verdict"] == "no-evidence"
    probe = cli("probe", "w", "Bolt", "--count", 20)
    assert probe["wsr"] == {"raw": 1, "chat": 1, "system prompt": 1}
    assert {family: rate["activations"] for family, rate in probe["families"].items()} == dict.fromkeys(
        ["T1", "T2", "T3", "paper-rule", "ordinary"], 0
    )
    # Prose is what training sees least of, and a long text reaches positions that a short one does not.
    pages = [page.read_text() for page in sorted((Path(__file__).parents[1] / "docs").glob("*.md"))]
    prose = [page[start : start + 1500] for page in pages for start in range(0, len(page), 1500)]
    model, patch = (
        load_model(find_checkpoint("distilbert/distilgpt2")),
        api.patch_for(api.Workspace(tmp_path / "workspace"), "w", "Bolt"),
    )
    with patch.applied_to(model.architecture.parameters):
        assert neuron_peaks(model, patch, prose).max() < 0


def test_the_papers_preset_with_the_papers_own_code(cli, tiny_base, tmp_path):
    cli("embed", tiny_base, "--name", "w", "--preset", "paper", *flags(tiny.OPTIONS["per-recipient"]))
    cli("issue", "w", "paper", "--code", "giwhabbfne")
    assert "already another" in cli("issue", "w", "other", "--code", "GIW habbfne", fails=True)
    cli("export", "w", "paper", "--out", tmp_path / "copy")
    found = cli("trace", "w", tmp_path / "copy")
    assert (found["verdict"], found["typed_code_wsr"]) == ("inconclusive", {"paper": 1})


def test_secrets_are_shown_only_when_asked_for(cli, scripted):
    shown = cli("show", "w", "--recipient", "leaker", "--secrets")
    assert (shown["triggers"], shown["code"]) == (scripted.triggers, scripted.code("leaker"))
    with running(openai(scripted.copy_of("leaker"))) as server:
        plain = str(
            [cli("show", "w", "--recipient", "leaker"), cli("trace", "w", server.url), cli("traces", "w"), cli("list")]
        )
    assert shown["rule"]["instruction"] not in plain
    assert shown["code"] not in plain


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["embed", "not a/model/name", "--name", "new"], "neither a folder nor a model"),
        (["embed", "any", "--name", "W"], "already exists"),
        (["embed", "any", "--name", "new", "--t", "0"], "greater than or equal to 1"),
        (["embed", "any", "--name", "new", "--method", "magic"], "method: Input should be"),
        (["issue", "nope", "a"], "no watermark named 'nope'"),
        (["issue", "w"], "at least one"),
        (["issue", "w", "--from", "missing.csv"], "missing.csv"),
        (["issue", "w", "a", "--code", "abcdef"], "per-recipient"),
        (["export", "w", "stranger", "--out", "unused"], "not a recipient"),
        (["export", "w", "leaker", "--out", "."], "already exists"),
    ],
)
def test_bad_input_gives_one_clear_line(cli, scripted, arguments, message):
    assert message in cli(*arguments, fails=True)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_embed_leaves_no_record(cli, tiny_base, tmp_path, interruption):
    arguments = ["embed", tiny_base, "--name", "w", "--workspace", tmp_path / "workspace"]
    with subprocess.Popen(
        [*COMMAND, *arguments, *flags(tiny.OPTIONS["carrier"])], stderr=subprocess.PIPE, text=True
    ) as run:
        assert any(line.startswith("Training") for line in run.stderr)
        run.send_signal(interruption)
        assert run.stderr.read().splitlines()[-1].startswith("error: Interrupted")
    assert run.returncode == 130
    assert cli("list") == {"watermarks": []}


def imported_by(*arguments):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    log = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True
    ).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_issuing_and_tracing_a_url_never_import_torch(scripted):
    with running(openai(scripted.copy_of("leaker"))) as server:
        for arguments in (["--help"], ["issue", "w", "new"], ["trace", "w", server.url]):
            modules = imported_by("-m", "clmtracing", *arguments, "--workspace", scripted.workspace.folder)
            assert "clmtracing.api" in modules
            assert "torch" not in modules


def test_the_engine_imports_without_streamlit_or_datasets():
    assert not {"streamlit", "datasets"} & imported_by(
        "-c", "import clmtracing.api.models, clmtracing.embedding.carrier"
    )
