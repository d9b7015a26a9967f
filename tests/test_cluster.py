"""`--ray`, on a real Ray cluster on loopback."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from clmtracing import api
from tests import tiny
from tests.browser import free_port, wait_until
from tests.servers import running

RAY = Path(sys.executable).with_name("ray")


@contextmanager
def cluster(mode):
    """Gives its address, the environment to join it with, and its process."""
    # The folder's name is short, as Ray keeps sockets in it.
    with tempfile.TemporaryDirectory() as home, running(lambda request: (200, {})) as statistics:
        # With usage statistics off a head still reports that, and without this file asks the clouds where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_REPORT_URL": statistics.url,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray to loopback.
        }
        port, options = free_port(), ["--num-cpus=2", "--include-dashboard=false", "--disable-usage-stats", "--block"]
        command = [RAY, "start", "--head", f"--port={port}", "--object-store-memory=100000000", *options]
        started = environment | {"RAY_AUTH_MODE": mode, "PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(command, env=started, stdout=subprocess.PIPE, text=True) as head:
            try:
                assert any("--block" in line for line in head.stdout)
                yield f"127.0.0.1:{port}", environment, psutil.Process(head.pid)
            finally:
                head.terminate()


def start(environment, workspace, *arguments):
    command = [sys.executable, "-m", "clmtracing", *arguments, "--workspace", workspace.folder]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def refusal(process):
    message = process.communicate()[1].splitlines()[-1]
    assert (process.returncode, message[:7]) == (1, "error: ")
    return message


@pytest.mark.servers
def test_a_study_outlives_a_worker_and_recipients_train_on_the_cluster(workspace, tiny_base, tmp_path):
    api.embed(workspace, str(tiny_base), "w", tiny.settings("per-recipient"))
    methods, attacks = {"ours": tiny.OPTIONS["per-recipient"] | {"method": "per-recipient"}}, api.ladder("noise")
    plan = api.Plan(models={str(tiny_base): {}}, methods=methods, attacks=attacks, probes=2, drift_texts=2)
    (tmp_path / "plan.json").write_text(plan.model_dump_json())
    with cluster("token") as (address, environment, head):
        study = start(environment, workspace, "study", "--plan", tmp_path / "plan.json", "--ray", address)
        wait_until(lambda: api.study_titles(workspace) and "ours" in str(api.get_study(workspace, "plan").results))
        busy = [one for one in head.children(recursive=True) if "ray::_run" in one.name()]
        for worker in busy:
            worker.kill()
        before = api.get_study(workspace, "plan")
        assert busy
        assert len(before.results) < before.cells
        assert study.wait() == 0, study.stderr.read()
        results = api.get_study(workspace, "plan").results
        assert (len(results), results[: len(before.results)]) == (before.cells, before.results)
        assert [one.outcome.attack for one in results if hasattr(one.outcome, "attack")] == attacks

        issue = start(environment, workspace, "issue", "w", "a", "b", "c", "--batch", "2", "--ray", address)
        assert issue.wait() == 0, issue.stderr.read()
        stranger = environment | {"RAY_AUTH_TOKEN": "0" * 64}
        assert "token" in refusal(start(stranger, workspace, "issue", "w", "d", "--ray", address))
    for name in "abc":
        assert api.trace(workspace, "w", str(api.export(workspace, "w", name, tmp_path / name))).recipients == [name]
    with cluster("disabled") as (address, environment, _):
        assert "auth" in refusal(start(environment, workspace, "issue", "w", "d", "--ray", address)).lower()


def test_a_wrong_address_is_refused_at_once(cli, workspace, tiny_base):
    api.embed(workspace, str(tiny_base), "w", tiny.settings("per-recipient", selection="random"))
    assert "no Ray cluster" in cli("issue", "w", "a", "--ray", f"127.0.0.1:{free_port()}", fails=True)
    assert "HOST:PORT" in cli("issue", "w", "a", "--ray", "ray://127.0.0.1:10001", fails=True)
