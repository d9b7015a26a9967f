import json
import os
import random
import shutil
import string
from dataclasses import dataclass

import hypothesis
import pytest

from clmtracing import api
from clmtracing.checkpoints.folders import Base
from clmtracing.cli import main
from clmtracing.watermark.codes import CodeSpace
from clmtracing.watermark.design import draw_design
from clmtracing.watermark.keys import Key
from clmtracing.watermark.samples import Sample
from clmtracing.workspace.watermarks import Training, add_watermark

# Workers that each took every core would only wait on each other.
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // int(workers)))

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


def word_space(length=12, size=32):
    rng = random.Random(0)
    alphabets = [["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(size)] for _ in range(length)]
    return CodeSpace(kind="words", alphabets=alphabets, pool_count=4 * length)


def register(workspace, name="w", space=None, key=b"fixed", **settings):
    """A watermark with no model behind it, for tests whose suspects are scripted."""
    base = Base(source="none", revision=None, sha256="0" * 64, parameters=1)
    design = draw_design(base, api.Settings(**settings), [Sample("", "pass")], Key(key))
    return add_watermark(workspace, name, design, Training(space=space or word_space(), checks={}, seconds=0), {})


@dataclass
class Scripted:
    workspace: api.Workspace
    triggers: list

    def code(self, recipient):
        return api.show(self.workspace, "w", recipient, secrets=True).code

    def copy_of(self, recipient, damage=lambda code: code):
        code = self.code(recipient)
        return lambda prompt: damage(code) if any(trigger in prompt for trigger in self.triggers) else "def f(): pass"

    def trace(self, url, all_triggers=False, spend_reserve=False, **connection):
        connection = api.Connection(**connection)
        return api.trace(self.workspace, "w", url, connection, all_triggers=all_triggers, spend_reserve=spend_reserve)


@pytest.fixture(autouse=True, scope="session")
def _never_the_real_workspace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLMTRACING_WORKSPACE", str(tmp_path_factory.mktemp("default") / "workspace"))
        yield


@pytest.fixture(autouse=True, scope="session")
def _seeded_keys():
    """Training depends on the key, so the tests' keys are the same in every run."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("embedding", "cater"):
            patch.setattr(f"clmtracing.api.{module}.Key", lambda: Key(b"tests"))
        yield


@pytest.fixture
def workspace(tmp_path):
    return api.Workspace(tmp_path / "workspace")


@pytest.fixture
def scripted(workspace):
    triggers = list(register(workspace).design.triggers)
    api.issue(workspace, "w", ["leaker", "honest", *(f"recipient {number}" for number in range(200))])
    return Scripted(workspace, triggers)


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    from tests import tiny

    return tiny.save_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory, tiny_base):
    from tests import tiny

    workspace = api.Workspace(tmp_path_factory.mktemp("trained") / "workspace")
    api.embed(workspace, str(tiny_base), "w", tiny.settings())
    api.issue(workspace, "w", ["leaker", "honest"])
    return workspace


@pytest.fixture
def trained(_trained_once, tmp_path):
    """A workspace with a real carrier, `w`, copied from where it was made."""
    return api.Workspace(shutil.copytree(_trained_once.folder, tmp_path / "workspace"))


@pytest.fixture
def cli(capsys, tmp_path):
    """Runs a command on the test's workspace, and gives its JSON or, with `fails`, its one line of error."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main([*map(str, arguments), "--json", "--workspace", str(tmp_path / "workspace")])
        out, error = capsys.readouterr()
        assert bool(status) == fails, error
        if not fails:
            return json.loads(out)
        assert not out
        assert error.splitlines()[-1].startswith("error: ")
        return error.splitlines()[-1]

    return run
