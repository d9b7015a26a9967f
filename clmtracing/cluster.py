"""Running a job's tasks on a Ray cluster. The jobs themselves know nothing of Ray."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from clmtracing.errors import EXPECTED, CLMTracingError, explain

_RETRIES, _CONNECT_SECONDS = 3, 10


def fan_out[Task, Item](
    address: str, job: Callable[[Task], Iterator[Item]], tasks: Sequence[Task], memory: int, device: str
) -> Iterator[Item]:
    """Each item that a task yields, once and as it comes. A task whose worker dies is run again.

    A task takes one core, `memory` bytes or else a whole machine's, and a GPU if there are any and `device` allows.
    """
    with _connected(address) as ray:
        machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        needs = {"num_cpus": 1, "num_gpus": int(device != "cpu" and any("GPU" in machine for machine in machines))}
        fitting = [one for one in machines if one.get("CPU", 0) >= 1 and one.get("GPU", 0) >= needs["num_gpus"]]
        if not fitting:
            raise CLMTracingError(f"The Ray cluster at {address} has no machine that takes work.")
        memory = min(memory, *(int(machine["memory"]) for machine in fitting))
        remote = ray.remote(**needs, memory=memory, max_retries=_RETRIES)(_run)
        shared = ray.put(job)
        running = [remote.remote(shared, task) for task in tasks]
        while running:
            (ready,), _ = ray.wait(running)
            if (item := next(ready, None)) is None:
                running.remove(ready)
            else:
                yield ray.get(item)


def _run[Task, Item](job: Callable[[Task], Iterator[Item]], task: Task) -> Iterator[Item]:
    for item in job(task):  # noqa: UP028 (Ray sends values in, which `yield from` would pass on.)
        yield item


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    host, _, port = address.rpartition(":")
    if address != "auto":
        if "/" in host or not host or not port.isdecimal() or int(port) > 65535:
            raise CLMTracingError("Run this on one of the cluster's machines, with `auto` or the head's HOST:PORT.")
        try:  # Ray itself would go on trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except OSError as error:
            raise CLMTracingError(f"There is no Ray cluster at {address}: {explain(error)}.") from error
    # Workers are sent a watermark's key. In this mode, which is read on import, Ray joins no cluster without a token.
    os.environ["RAY_AUTH_MODE"] = "token"
    try:
        import ray
    except ImportError as error:
        raise CLMTracingError("--ray needs the `ray` extra: pip install '.[ray]'") from error
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        yield ray
    except (ray.exceptions.RayError, ConnectionError) as error:
        if isinstance(cause := getattr(error, "cause", None), EXPECTED):
            raise cause from None
        raise CLMTracingError(f"The Ray cluster at {address} failed: {explain(cause or error)[:400]}") from error
    finally:
        ray.shutdown()
