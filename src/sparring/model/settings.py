"""Settings of the hardware and of the trained model. They load without torch, so that mistakes are reported at once."""

import re
from dataclasses import dataclass
from typing import Literal

from sparring.errors import require


@dataclass(frozen=True)
class HardwareSettings:
    """Where and in what pieces the work is done. None of this changes what the experiment is."""

    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Precision of frozen weights and of arithmetic. Trained weights are always fp32."""
    micro_batch_tokens: int | None = None
    """Tokens in one forward pass. By default it follows from the device and the model."""
    sampling_rows: int = 128
    """Completions sampled at once."""
    cuda_graphs: bool = True
    """Replay the decode step as a CUDA graph on a GPU."""
    kernels: bool = False
    """Use Triton kernels on a GPU, for the architectures that they serve. Check them first with gpu_checks.py."""
    fast_path: bool = True
    """Share prompts where the architecture allows it. If false, every model takes the plain padded path."""

    def __post_init__(self) -> None:
        require(re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device), "device must be auto, cpu, cuda or cuda:N")
        require(self.micro_batch_tokens is None or self.micro_batch_tokens > 0, "micro_batch_tokens must be positive")
        require(self.sampling_rows > 0, "sampling_rows must be positive")


@dataclass(frozen=True)
class PolicySettings:
    """Which weights of the trained model learn."""

    method: Literal["lora", "full"] = "lora"
    """Train a LoRA adapter on the linear layers, or the weights themselves."""
    layers: list[int] | None = None
    """Train only these transformer blocks, such as [-2,-1] for the last two. By default all."""
    rank: int = 16
    """LoRA rank."""
    alpha: int = 32
    """LoRA alpha. The adapter's output is scaled by alpha / rank."""
    quantize: Literal["nf4"] | None = None
    """Hold the frozen weights in 4 bits. Needs LoRA and bitsandbytes."""

    def __post_init__(self) -> None:
        require(self.rank > 0 and self.alpha > 0, "rank and alpha must be positive")
        require(self.layers != [], "layers must name at least one block, or be null for all")
        require(self.method == "lora" or not self.quantize, "quantized weights cannot be trained; use method lora")
