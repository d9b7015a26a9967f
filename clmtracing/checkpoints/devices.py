"""Picking the device, and the dtype that is fastest on it."""

import platform

import psutil
import torch

from clmtracing.errors import CLMTracingError


def available_devices() -> list[str]:
    """Best first."""
    accelerators = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [*accelerators, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def pick_device(choice: str = "auto") -> torch.device:
    available = available_devices()
    name = {"auto": available[0], "cuda": "cuda:0"}.get(choice, choice)
    if name not in available:
        raise CLMTracingError(f"There is no device {choice} here: choose from auto, {', '.join(available)}.")
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cores = (
        f"{psutil.cpu_count(logical=False)} CPU cores ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
    )
    return "Apple GPU" if device.type == "mps" else cores


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
