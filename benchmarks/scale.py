"""Many recipients and large checkpoints, at several sizes, through the commands, the API and the app.

    python -m benchmarks.scale WORKSPACE WATERMARK [recipients] [export]

It works on copies of the workspace, whose watermark is a `carrier`. Its figures for memory need Linux.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.timing import alone, peak_bytes, timed
from clmtracing import api
from clmtracing.checkpoints.folders import find_base, find_checkpoint
from clmtracing.tracing.verdict import Exchange, Judge
from clmtracing.workspace.roster import load_roster
from clmtracing.workspace.watermarks import get_watermark
from tests.servers import openai, running

# A child starts with its parent's peak of memory, so a small process stands between.
_MEASURED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"""


def command(label, workspace, *arguments):
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "clmtracing", *arguments, "--workspace", workspace.folder, "--json"]
    done = subprocess.run([sys.executable, "-c", _MEASURED, *arguments], capture_output=True, check=True)
    print(f"{label}: {time.perf_counter() - started:.2f} s, {int(done.stderr) * 1024 / 1e6:.0f} MB", flush=True)
    return json.loads(done.stdout)


def match(workspace, name, replies):
    watermark = get_watermark(workspace, name)
    judge = Judge(watermark.space, load_roster(workspace, watermark), 20)
    for index, reply in enumerate(replies):
        judge.hear(Exchange(prompt="", route="", trigger=index, reply=reply))
    return judge.verdict().recipients


def recipients(workspace, name, count):
    names = [f"first.last.{number}@example.com" for number in random.Random(0).sample(range(10**8), count)]
    (file := workspace.folder.parent / "names.csv").write_text("\n".join(["email", *names]))
    before = (workspace.folder / "registry.sqlite").stat().st_size
    command("issue", workspace, "issue", name, "--from", file)
    print(f"{((workspace.folder / 'registry.sqlite').stat().st_size - before) / count:.0f} bytes each")
    command("issue one more", workspace, "issue", name, "latecomer")

    shown, rng = [api.show(workspace, name, one, secrets=True) for one in names[:2]], random.Random(0)
    first, second = (one.code.split() for one in shown)
    words = [word for alphabet in get_watermark(workspace, name).space.alphabets for word in alphabet]
    cases = {
        "a whole code": [" ".join(first)],
        "half a code": [" ".join(first[::2])],
        "two codes mixed": [" ".join(map(rng.choice, zip(first, second, strict=True)))],
        "20 innocent replies": [" ".join(["def f(x): return x"] * 12 + rng.sample(words, 4)) for _ in range(20)],
        "a code among 400 other alphabet words": [" ".join(rng.sample(words, 400) + first)],
    }
    for label, replies in cases.items():
        print("  named", timed(f"read the registry and match {label}", match, workspace, name, replies))
    with running(openai(lambda prompt: shown[0].code * (prompt in shown[0].triggers) or "pass")) as suspect:
        assert command("trace", workspace, "trace", name, suspect.url)["recipients"] == names[:1]
    issue_page(workspace, names[0])
    command("report commit", workspace, "report", "commit", name, "--out", workspace.folder.parent / "commitment")


def issue_page(workspace, wanted):
    from benchmarks.app_pages import open_page
    from tests.browser import chromium, running_app, settle

    with chromium() as browser, running_app(workspace.folder) as app:
        page = browser.new_page()
        page.goto(app.link())
        page.get_by_text("trains in").wait_for()
        settle(page)
        print("Issue page:", [f"{open_page(page, title):.2f} s" for title in ("Issue", "Jobs", "Issue")][::2])
        (search := page.get_by_role("textbox", name="Search")).fill(wanted)
        search.press("Enter")
        timed("a search there", page.get_by_text("The first 200 are shown").wait_for, state="detached")


def pad_base(workspace, name, gigabytes):
    """Make the watermark's base that large, with further shards that no patch touches."""
    import numpy as np
    import safetensors.numpy

    watermark, folder = get_watermark(workspace, name), workspace.folder.parent / "base"
    folder.mkdir()
    for file in (base := find_base(watermark.design.base)).files:
        shutil.copyfile(file, folder / file.name.replace("model.safetensors", "model-0.safetensors"))
    shards = dict.fromkeys(base.tensors, "model-0.safetensors")
    if (lacking := int(gigabytes * 1e9) - sum(file.stat().st_size for file in base.files)) > 0:
        padding = np.frombuffer(np.random.default_rng(0).bytes(lacking), dtype=np.uint8)
        safetensors.numpy.save_file({"padding": padding}, folder / shards.setdefault("padding", "model-1.safetensors"))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    time.sleep(2)  # A hash is remembered only for files that have settled.
    padded = timed("hashing, once", find_checkpoint(str(folder), cache=workspace.subfolder("cache")).as_base)
    with workspace.writing() as database:
        design = watermark.design.model_copy(update={"base": padded})
        database.execute("UPDATE watermarks SET design = ? WHERE id = ?", (design.model_dump_json(), watermark.id))


def export_beside_cp(workspace, name):
    base, out, pairs = workspace.folder.parent / "base", workspace.folder.parent / "out", []
    copiers = (
        lambda: subprocess.run(["cp", "-r", base, out], check=True),
        lambda: api.export(workspace, name, "someone", out, check=False),
    )
    for _ in range(6):
        pairs.append([])
        for copy in copiers:
            os.sync()
            started = time.perf_counter()
            copy()
            pairs[-1].append(time.perf_counter() - started)
            shutil.rmtree(out)
    cp, ours = (median(times) for times in zip(*pairs[1:], strict=True))
    print(f"cp {cp:.2f} s, api.export {ours:.2f} s ({ours / cp:.2f}x), {peak_bytes() / 1e6:.0f} MB", flush=True)


def export(workspace, name, gigabytes):
    api.issue(workspace, name, ["someone"])
    alone(pad_base, workspace, name, gigabytes)
    alone(export_beside_cp, workspace, name)
    command(
        "export --no-check",
        workspace,
        "export",
        name,
        "someone",
        "--no-check",
        "--out",
        workspace.folder.parent / "out",
    )


PARTS = {"export": (export, (0.3, 2, 4)), "recipients": (recipients, (100_000, 1_000_000))}


def main(folder, name, *parts):
    for part in parts or PARTS:
        measure, sizes = PARTS[part]
        for size in sizes:
            print(f"== {part}: {size:,}", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                copy = shutil.copytree(folder, Path(scratch, "workspace"), ignore=shutil.ignore_patterns("cache"))
                measure(api.Workspace(copy), name, size)


if __name__ == "__main__":
    main(*sys.argv[1:])
