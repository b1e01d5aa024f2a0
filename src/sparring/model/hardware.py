"""Resolves the hardware settings to devices and a precision."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from sparring.errors import require
from sparring.model import kernels
from sparring.model.budget import Budget
from sparring.model.settings import HardwareSettings
from sparring.ranks import ALONE, Ranks

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class Hardware:
    """Of one model."""

    devices: tuple[torch.device, ...]
    """Its blocks are spread over these. The first also holds its inputs, outputs, keys and values."""
    settings: HardwareSettings
    budget: Budget
    """Shared by the models of a run."""
    local_rank: int = 0
    gpus_per_rank: int = 0
    """Each rank of a machine counts its GPUs from where those of the one before it end."""

    @classmethod
    def detect(cls, settings: HardwareSettings, ranks: Ranks = ALONE, seats: Iterable[str] = ()) -> "Hardware":
        """`seats` are the devices that other models will ask for."""
        numbers = [
            device.index or 0 for names in (settings.device, *seats) for device in _named(names) if _cuda(device)
        ]
        span = max(numbers) - min(numbers) + 1 if numbers else 0
        hardware = cls((), settings, Budget(settings.memory_gib, ranks.local_count), ranks.local_rank, span)
        hardware = hardware.on(settings.device)
        if hardware.cuda:
            torch.cuda.set_device(hardware.device)
        return hardware

    def on(self, names: str) -> "Hardware":
        first = self.local_rank * self.gpus_per_rank
        devices = tuple(
            torch.device("cuda", (device.index or 0) + first) if _cuda(device) else device for device in _named(names)
        )
        for device in devices:
            require(device.type != "mps" or torch.backends.mps.is_available(), "torch finds no Apple GPU for mps")
            if _cuda(device):
                count, why = torch.cuda.device_count(), " for this rank" * bool(first)
                require(device.index < count, f"the device is {device}{why}, but torch finds {count} GPUs")
                torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every shape, and our shapes vary
        return replace(self, devices=devices)

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def spread(self) -> bool:
        return len(self.devices) > 1

    @property
    def cuda(self) -> bool:
        return _cuda(self.device)

    @property
    def gpu(self) -> bool:
        return self.device.type != "cpu"

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES.get(self.settings.precision) or _fastest(self.device)

    @property
    def graphs(self) -> bool:
        return self.cuda and not self.spread and self.settings.cuda_graphs

    @property
    def kernels(self) -> bool:
        wanted = self.cuda and not self.spread and self.settings.kernels and kernels.AVAILABLE
        return wanted and torch.cuda.get_device_capability(self.device) >= (8, 0)

    @property
    def room(self) -> int:
        """Bytes that no model has claimed."""
        return min(map(self.budget.room, self.devices))

    def autocast(self) -> AbstractContextManager[Any]:
        """Lets fp32 trained weights take part in low-precision arithmetic."""
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, dtype=self.dtype, cache_enabled=False)

    def current(self) -> AbstractContextManager[Any]:
        """Graphs and kernels go to torch's current GPU, which may be another model's."""
        return torch.cuda.device(self.device) if self.cuda else nullcontext()

    def __str__(self) -> str:
        name = "Apple GPU" if self.gpu else f"CPU, {torch.get_num_threads()} threads"
        name = " + ".join(map(torch.cuda.get_device_name, self.devices)) if self.cuda else name
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"


def _named(names: str) -> list[torch.device]:
    if names == "auto":
        names = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    return [torch.device(name.strip()) for name in names.split(",")]


def _cuda(device: torch.device) -> bool:
    return device.type == "cuda"


@cache
def _fastest(device: torch.device) -> torch.dtype:
    if _cuda(device):  # Ampere has bf16, and Volta has tensor cores for fp16
        generation = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
    fast = (
        torch.backends.mps.is_macos_or_newer(14, 0) if device.type == "mps" else torch.cpu._is_avx512_bf16_supported()
    )
    return torch.bfloat16 if fast else torch.float32
