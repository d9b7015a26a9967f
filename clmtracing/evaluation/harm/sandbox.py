"""Running generated programs inside bubblewrap.

Covered: a program has no network and sees no other process. It can read the system's and Python's libraries, and no
other file. It can write only to a small scratch folder, which no later program sees. Its time, memory and
processes are limited.

Not covered: faults in the kernel, memory held outside an address space (System V segments, say), and a program that
searches its own interpreter for the sign that its tests ended, in order to fake a pass.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, cast

import psutil

from clmtracing.errors import CLMTracingError
from clmtracing.progress import Progress, Update, silent

Outcome = Literal["passed", "failed", "timed out"]

_SCRATCH_BYTES = 64 * 2**20
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache")
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
_ADVICE = (
    "Generated code runs only inside bubblewrap, on Linux, with user namespaces allowed: "
    "`apt install bubblewrap` or `dnf install bubblewrap`."
)


class Program(NamedTuple):
    source: str
    seconds: float


def run_programs(programs: Sequence[Program], workers: int | None = None, progress: Progress = silent) -> list[Outcome]:
    """A program passes only if it runs to its last line. Identical ones run once."""
    distinct, local, sandboxes = list(dict.fromkeys(programs)), threading.local(), []

    def run(program: Program) -> Outcome:
        if not hasattr(local, "sandbox"):
            local.sandbox = _Sandbox()
            sandboxes.append(local.sandbox)
        outcome: Outcome = local.sandbox.run(program)
        return outcome

    outcomes: dict[Program, Outcome] = {}
    pool = ThreadPoolExecutor(workers or psutil.cpu_count(logical=False))
    try:
        for program, outcome in zip(distinct, pool.map(run, distinct), strict=True):
            outcomes[program] = outcome
            progress(Update("Running the tests", len(outcomes), len(distinct)))
    finally:
        pool.shutdown(cancel_futures=True)
        for sandbox in sandboxes:
            sandbox.close()
    return [outcomes[program] for program in programs]


def require_sandbox() -> None:
    """So that a long generation does not end in this refusal."""
    run_programs([Program("", 10)])


class _Sandbox:
    """One bubblewrap, which forks for each program. It is replaced once a program has left a file behind."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def run(self, program: Program) -> Outcome:
        process = self._process = self._process or _start()
        assert process.stdin and process.stdout and process.stderr
        with suppress(BrokenPipeError):
            print(json.dumps(program), file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise CLMTracingError(f"The sandbox does not work here ({process.stderr.read()[-200:]}). {_ADVICE}")
        outcome, clean = cast(tuple[Outcome, bool], json.loads(answer))
        if not clean:
            self.close()
        return outcome

    def close(self) -> None:
        if self._process:
            self._process.communicate()
        self._process = None


def _start() -> subprocess.Popen[str]:
    if not (bubblewrap := shutil.which("bwrap")):
        raise CLMTracingError(f"There is no sandbox here. {_ADVICE}")
    runner = Path(__file__).with_name("sandbox_runner.py").read_text(encoding="utf-8")
    python, packages = str(Path(sys.executable).resolve()), sysconfig.get_path("purelib")
    command = [bubblewrap, *_options(python, packages), python, "-S", "-s", "-P", "-c", runner, packages]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=_ENVIRONMENT, process_group=0)


def _options(python: str, packages: str) -> Iterator[str]:
    yield from ("--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--as-pid-1", "--cap-drop", "ALL")
    yield from ("--new-session", "--die-with-parent")
    if os.geteuid():
        yield "--unshare-user"
    else:  # No limit on processes binds root, so the runner gives each program to another user.
        for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_KILL"):
            yield from ("--cap-add", capability)
    yield from ("--perms", "1777", "--size", str(_SCRATCH_BYTES), "--tmpfs", "/scratch")
    libraries = {str(Path(prefix, sys.platlibdir)) for prefix in (sys.base_prefix, Path(python).parents[1])}
    for path in (*_SYSTEM, *sorted(libraries), python, packages):
        yield from ("--perms", "0755", "--dir", str(Path(path).parent), "--ro-bind-try", path, path)
    for device in ("/dev/null", "/dev/urandom"):
        yield from ("--perms", "0755", "--dir", "/dev", "--dev-bind", device, device)
    yield from ("--remount-ro", "/", "--chdir", "/scratch")
