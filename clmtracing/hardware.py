"""The devices of this machine, and what a training would cost on one. Finding them needs torch, so a child does it."""

import subprocess
import sys
import time

from pydantic import BaseModel, TypeAdapter

from clmtracing.errors import CLMTracingError
from clmtracing.selection.scores import Scores
from clmtracing.watermark.design import Design

# Fitted to SmolLM2-135M on two CPU cores.
_TOKENS_PER_STEP = {"carrier": 800, "per-recipient": 800}
_SHARE_OF_PEAK = {"carrier": 0.22, "per-recipient": 0.45}
_RUNTIME_BYTES = 1e9
_ACTIVATIONS_PER_FEATURE = 3


class Device(BaseModel):
    name: str
    description: str
    memory_gb: float
    dtype: str
    gflops: float


class Estimate(BaseModel):
    memory_gb: float
    seconds: float
    fits: bool


_DEVICES = TypeAdapter(list[Device])


def find_devices() -> list[Device]:
    """Best first."""
    child = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, text=True, check=False)
    if child.returncode:
        raise CLMTracingError(f"PyTorch could not look at the hardware: {child.stderr[-300:]}")
    return _DEVICES.validate_json(child.stdout.splitlines()[-1])


def estimate_training(design: Design, scores: Scores, device: Device) -> Estimate:
    """One training: that of the carrier, or of one recipient."""
    settings, tensors = design.settings, scores.tensors.values()
    tokens, width = _TOKENS_PER_STEP[settings.method], 2 if device.dtype == "bfloat16" else 4
    # A multiply-add for each weight forwards, and another backwards; the adversarial step does both twice.
    flops = settings.steps * tokens * 4 * sum(tensor.size for tensor in tensors) * (2 if settings.rho else 1)
    saved = sum(_ACTIVATIONS_PER_FEATURE * max(tensor.shape) + settings.t for tensor in tensors) * tokens
    memory = (_RUNTIME_BYTES + width * (design.base.parameters + saved)) / 1e9
    seconds = flops / (device.gflops * 1e9 * _SHARE_OF_PEAK[settings.method])
    return Estimate(memory_gb=memory, seconds=seconds, fits=memory < device.memory_gb)


def _measure(name: str) -> Device:
    import psutil
    import torch

    from clmtracing.checkpoints.devices import describe_device, fastest_dtype

    device = torch.device(name)
    on_card = device.type == "cuda"
    memory = torch.cuda.get_device_properties(device).total_memory if on_card else psutil.virtual_memory().total
    size, dtype = 1024 if device.type == "cpu" else 4096, fastest_dtype(device)
    matrix, seconds = torch.ones(size, size, dtype=dtype, device=device), []
    for _ in range(12):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return Device(
        name=name,
        description=describe_device(device),
        memory_gb=memory / 1e9,
        dtype=str(dtype).removeprefix("torch."),
        gflops=2 * size**3 / min(seconds) / 1e9,
    )


if __name__ == "__main__":
    from clmtracing.checkpoints.devices import available_devices

    print(_DEVICES.dump_json([_measure(name) for name in available_devices()]).decode())
