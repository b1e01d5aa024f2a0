"""Resolves the hardware settings to a device, a precision and batch sizes."""

from dataclasses import dataclass
from typing import Any

import torch

from sparring.errors import require
from sparring.model import kernels
from sparring.model.settings import HardwareSettings

ACTIVATION_BYTES = 100  # kept for the backward pass per token, block and hidden unit, in 16 bits; rounded up
FUSED_ACTIVATION_BYTES = 60


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    settings: HardwareSettings

    @classmethod
    def detect(cls, settings: HardwareSettings) -> "Hardware":
        automatic = "cuda" if torch.cuda.is_available() else "cpu"
        device = torch.device(automatic if settings.device == "auto" else settings.device)
        if device.type == "cuda":
            count = torch.cuda.device_count()
            require((device.index or 0) < count, f"hardware.device is {device}, but torch finds {count} GPUs")
            torch.cuda.set_device(device.index or 0)
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every shape, and our shapes vary
            fast_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            fast_bf16 = torch.cpu._is_avx512_bf16_supported()
        bf16 = fast_bf16 if settings.precision == "auto" else settings.precision == "bf16"
        return cls(device, torch.bfloat16 if bf16 else torch.float32, settings)

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def kernels(self) -> bool:
        wanted = self.gpu and self.settings.kernels and kernels.AVAILABLE
        return wanted and torch.cuda.get_device_capability(self.device) >= (8, 0)

    def logits_per_chunk(self, fused: bool) -> int:
        return 2**23 if not self.gpu else 2**28 if fused else 2**27

    def micro_batch_tokens(self, config: Any, fused: bool) -> int:
        """On a GPU, activations get a third of the memory. A CPU gains nothing from large batches."""
        if self.settings.micro_batch_tokens or not self.gpu:
            return self.settings.micro_batch_tokens or 1536
        per_unit = FUSED_ACTIVATION_BYTES if fused else ACTIVATION_BYTES
        per_token = per_unit * self.dtype.itemsize // 2 * config.num_hidden_layers * config.hidden_size
        return int(min(16384, torch.cuda.get_device_properties(self.device).total_memory // 3 // per_token))

    def autocast(self) -> torch.autocast:
        """Lets fp32 trained weights take part in low-precision arithmetic."""
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, dtype=self.dtype, enabled=enabled, cache_enabled=False)

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.gpu else f"CPU, {torch.get_num_threads()} threads"
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"
