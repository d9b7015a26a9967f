import time


def timed(label, function, *arguments, **options):
    started = time.perf_counter()
    result = function(*arguments, **options)
    print(f"{label}: {time.perf_counter() - started:.3f} s", flush=True)
    return result
