"""The first process inside the sandbox. It reads one program a line, forks to run it, and writes how it ended.

As process 1 it cannot be signalled from within, and it can end everything else. It imports only the standard library.
"""

import importlib
import json
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_LIMITS = {
    resource.RLIMIT_AS: 2**30,
    resource.RLIMIT_NPROC: 8,
    resource.RLIMIT_FSIZE: 2**24,
    resource.RLIMIT_NOFILE: 64,
    resource.RLIMIT_CORE: 0,
}
# Imported once here, they cost each program nothing.
_COMMON = "typing math re collections itertools functools operator heapq bisect copy string random hashlib"


def _become(source: str, done: int, proof: bytes, user: int) -> NoReturn:
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        if not os.geteuid():
            os.setgroups([])
            os.setgid(user)
            os.setuid(user)
        for limit, value in _LIMITS.items():
            resource.setrlimit(limit, (value, value))
        exec(source, {})
        os.write(done, proof)
    finally:
        os._exit(0)


def _ends_within(child: int, seconds: float) -> bool:
    """By SIGCHLD, since conda's builds of Python have no `os.pidfd_open`."""
    deadline = time.monotonic() + seconds
    while not os.waitpid(child, os.WNOHANG)[0]:
        if (left := deadline - time.monotonic()) <= 0:
            return False
        signal.sigtimedwait([signal.SIGCHLD], left)
    return True


def _run(source: str, seconds: float, user: int) -> str:
    # An exit status proves nothing, since a program can exit with 0 before its tests.
    proof, (read, write) = os.urandom(16), os.pipe()
    if not (child := os.fork()):
        _become(source, write, proof, user)
    ended = _ends_within(child, seconds)
    passed = select.select([read], [], [], 0)[0] and os.read(read, len(proof)) == proof
    for descriptor in (read, write):
        os.close(descriptor)
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return "passed" if passed else "failed" if ended else "timed out"


def main() -> None:
    if os.getpid() != 1:
        sys.exit("This runs only inside the sandbox: it kills every process that it can see.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # With a handler, process 1 would receive it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # So it stays pending until it is waited for.
    sys.path.append(sys.argv[1])
    for module in _COMMON.split():
        importlib.import_module(module)
    # A user of its own, because the limit on processes counts all of a user's.
    user, scratch = 2**30 + int.from_bytes(os.urandom(3)), Path.cwd()
    if not os.geteuid():
        os.seteuid(user)  # Where this is not allowed, fail here, and not as if every program had failed.
        os.seteuid(0)
    untouched = scratch.stat()
    for line in sys.stdin:
        source, seconds = json.loads(line)
        outcome = _run(source, seconds, user)
        print(json.dumps([outcome, scratch.stat() == untouched and not any(scratch.iterdir())]), flush=True)


if __name__ == "__main__":
    main()
