"""Settings of the hardware and of the trained model. They load without torch, so that mistakes are reported at once."""

import re
from dataclasses import dataclass
from typing import Literal

from sparring.errors import require

Quantization = Literal["nf4", "int8"]


def require_device(names: str) -> None:
    known = re.fullmatch(r"auto|cpu|mps|cuda|cuda:(0|[1-9]\d?)(, ?cuda:(0|[1-9]\d?))*", names)
    require(known, "device must be auto, cpu, mps, cuda, cuda:N, or several as in cuda:0,cuda:1")


@dataclass(frozen=True)
class HardwareSettings:
    """Where and in what pieces the work is done. None of this changes what the experiment is."""

    device: str = "auto"
    """auto, cpu, mps, cuda or cuda:N. Several GPUs, as in cuda:0,cuda:1, each hold some of a model's blocks."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """Precision of frozen weights and of arithmetic. Trained weights are always fp32."""
    memory_gib: float | None = None
    """The memory to plan for on each device. By default what a GPU has free, or three quarters of a CPU's."""
    activation_checkpointing: bool | None = None
    """Compute activations again for the gradient, and do not store them. By default, where they would not fit."""
    offload_optimizer: bool | None = None
    """Keep the optimiser's state, and take its step, on the CPU. By default, if it would crowd the GPU."""
    sampler: Literal["builtin", "vllm"] = "builtin"
    """What samples the policy. vLLM must be installed, and needs LoRA on weights that are not quantized."""
    micro_batch_tokens: int | None = None
    """About this many tokens make one forward pass. By default it follows from the model and the memory."""
    sampling_rows: int | None = None
    """The most completions sampled at once. By default 512 on a GPU and 128 on a CPU, if they fit."""
    cuda_graphs: bool = True
    """Replay the decode step as a CUDA graph on a GPU."""
    kernels: bool = False
    """Use Triton kernels on a GPU. They are unmeasured, so first run the repository's benchmarks/gpu_checks.py."""
    fast_path: bool = True
    """Share prompts where the architecture allows it. If false, every model takes the plain padded path."""

    def __post_init__(self) -> None:
        require_device(self.device)
        require(self.memory_gib is None or self.memory_gib >= 1, "memory_gib must be at least 1")
        require(self.micro_batch_tokens is None or self.micro_batch_tokens > 0, "micro_batch_tokens must be positive")
        require(self.sampling_rows is None or self.sampling_rows > 0, "sampling_rows must be positive")

    def most_rows(self, gpu: bool) -> int:
        return self.sampling_rows or (512 if gpu else 128)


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
    quantize: Quantization | None = None
    """Hold the frozen weights in 4 or 8 bits. Needs LoRA and bitsandbytes."""

    def __post_init__(self) -> None:
        require(self.rank > 0 and self.alpha > 0, "rank and alpha must be positive")
        require(self.layers != [], "layers must name at least one block, or be null for all")
        require(self.method == "lora" or not self.quantize, "quantized weights cannot be trained; use method lora")
