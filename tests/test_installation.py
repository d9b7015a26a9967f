"""The product as users get it: installed outside the checkout, and through its notebook."""

import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import nbclient
import nbformat
import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.browser import chromium, go, running_app

ROOT = Path(__file__).parents[1]


def test_the_notebook_runs_to_a_right_verdict(tiny_base, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/walkthrough.ipynb", as_version=4)
    index = next(index for index, cell in enumerate(notebook.cells) if "parameters" in cell.metadata.get("tags", []))
    small = f"MODEL = {str(tiny_base)!r}\nSETTINGS = api.Settings(**{tiny.OPTIONS['carrier']})"
    notebook.cells.insert(index + 1, nbformat.v4.new_code_cell(small))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert "Traced to recipient-b" in outputs
    assert "No evidence" in outputs
    assert outputs.count("application/vnd.plotly.v1+json") >= 6


@pytest.mark.slow
def test_an_installed_copy_runs_the_app_and_the_demo(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--no-deps", f"git+{ROOT.as_uri()}")
    # Borrow this environment's libraries, but not its link to the checkout, which only a .pth file there makes.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    with zipfile.ZipFile(wheel) as archive:  # The wheel holds the same files, so one run shows that both work.
        in_wheel = {name: archive.read(name) for name in archive.namelist() if name.startswith("clmtracing/")}
        (entry_points,) = (archive.read(name) for name in archive.namelist() if name.endswith("entry_points.txt"))
    installed = (file for file in (packages / "clmtracing").rglob("*.*") if file.suffix != ".pyc")
    assert in_wheel == {str(file.relative_to(packages)): file.read_bytes() for file in installed}
    assert entry_points == next(packages.glob("clmtracing-*/entry_points.txt")).read_bytes()
    assert run("venv/bin/python", "-c", "import clmtracing; print(clmtracing.__file__)").startswith(str(packages))

    demo = json.loads(run("venv/bin/clmtracing", "demo", "--workspace", "workspace", "--json"))
    assert (demo["leak"]["recipients"], demo["base"]["verdict"]) == ([demo["leaker"]], "no-evidence")
    shown = json.loads(run("venv/bin/clmtracing", "show", "demo", "--workspace", "workspace", "--json"))
    assert shown["checks"]["changed weights"] < 0.002 * shown["base"]["parameters"]
    with running_app("workspace", [tmp_path / "venv/bin/clmtracing"], tmp_path) as app, chromium() as browser:
        page = browser.new_page()
        page.goto(app.link())
        expect(page.get_by_text("3 issued")).to_be_visible()
        go(page, "Select")
        expect(page.get_by_text("Inside one matrix")).to_be_visible()
