import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor


def timed(label, function, *arguments, **options):
    started = time.perf_counter()
    result = function(*arguments, **options)
    print(f"{label}: {time.perf_counter() - started:.3f} s", flush=True)
    return result


def alone(function, *arguments):
    """In a new process, so that each peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes(device=None):
    if device and device.type == "cuda":
        import torch

        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
