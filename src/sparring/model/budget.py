"""The memory of each device, less what the models have claimed, and the batches that fit in the rest.

It is counted and not measured, so on a CPU the batches, and with them the rounding, are the same in every run.
"""

import gc
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sparring.model.attention import SHORT
from sparring.model.settings import HardwareSettings

GIB = 2**30
OVERHEAD = 3 * GIB // 4  # outside any tensor: a GPU's context and workspaces, or Python and its libraries
LEAST_ROOM = GIB // 4
# Shares of the room. What remains is for fragments and passing copies.
CACHES, ACTIVATIONS, LOGITS = 3 / 8, 3 / 8, 1 / 8
LOGIT_BYTES = 24  # with its fp32 distribution, and the gradients of both
LEAST_MICRO_BATCH = 16  # tokens; a longer row is never split


class Budget:
    def __init__(self, limit_gib: float | None, sharers: int = 1) -> None:
        self._limit, self._sharers = limit_gib and int(limit_gib * GIB) - OVERHEAD, sharers
        self._capacities: dict[torch.device, int] = {}
        self._claimed: Counter[torch.device] = Counter()
        self.models: Counter[torch.device] = Counter()
        """How many keep their keys and values on each device."""

    def claim(self, tensors: Iterable[Tensor], copies: float = 1) -> None:
        for tensor in tensors:
            device = torch.device("mps") if tensor.is_mps else tensor.device  # which would be mps:0
            self.reserve(device, int(tensor.numel() * tensor.element_size() * copies))

    def reserve(self, device: torch.device, size: int) -> None:
        self._claimed[device] += size

    def room(self, device: torch.device) -> int:
        """To be asked first before anything is loaded there."""
        if device not in self._capacities:
            self._capacities[device] = self._capacity(device)
        return self._capacities[device] - self._claimed[device]

    def _capacity(self, device: torch.device) -> int:
        if device.type == "cuda":
            gc.collect()  # the models of an earlier run
            free, total = torch.cuda.mem_get_info(device)
            idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            usable = free + idle - OVERHEAD // 2  # the context is there already
            if self._limit and self._limit < usable:
                torch.cuda.set_per_process_memory_fraction(self._limit / total, device)
            return min(usable, self._limit or usable)
        if device.type == "mps":
            return self._limit or torch.mps.recommended_max_memory() - OVERHEAD
        return self._limit or _host_memory() // self._sharers - OVERHEAD


def _host_memory() -> int:
    """A quarter is left to the system and the sandbox."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):  # those of a container or a SLURM job
        own = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())
        files = [group / "memory.max" for group in (own, *own.parents)]
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdecimal()]
    return min(limits) * 3 // 4


@dataclass
class Sizes:
    """How much one model does at once."""

    micro_batch_tokens: int
    stored_tokens: int
    """A pass over more tokens keeps only each block's input, and computes the rest again for the gradient."""
    chunk_tokens: int
    """Expanded to the vocabulary at once."""
    sampling_rows: int
    cache_tokens: int
    """Keys and values, in all of the sampler's buffers."""
    keys_per_token: int
    """This many keys and values take as much memory as a token's activations."""

    @classmethod
    def fitting(
        cls, room: int, config: Any, settings: HardwareSettings, *, gpu: bool, itemsize: int, fused: bool, models: int
    ) -> "Sizes":
        room, blocks, width = max(room, LEAST_ROOM), config.num_hidden_layers, config.hidden_size
        block = itemsize * (16 * width + 5 * (getattr(config, "intermediate_size", None) or 4 * width))  # a token
        heads = getattr(config, "num_attention_heads", 1)
        if not gpu and itemsize == 2:
            block += itemsize * heads * SHORT  # the weights of attention that is spelled out
        stored = int(room * ACTIVATIONS / (blocks * block * (0.6 if fused else 1)))
        recomputed = int(room * ACTIVATIONS / (blocks * width * itemsize + 2 * block))
        # A CPU gains nothing from large batches. Below the least, a second forward pass is the smaller loss.
        least, most = (2048, 16384) if gpu else (384, 1536)
        checkpointing = settings.activation_checkpointing
        tokens = recomputed if checkpointing or (checkpointing is None and stored < least) else stored

        key = (getattr(config, "num_key_value_heads", None) or heads) * (
            getattr(config, "head_dim", 0) or width // heads
        )
        logit_rows = max(1, int(room * LOGITS / (LOGIT_BYTES * config.vocab_size)))
        drawn = 2 * logit_rows  # drawing needs no gradient
        drawn = 2 ** (drawn.bit_length() - 1) if gpu else drawn  # a GPU's batches are rounded up to a power of two
        return cls(
            micro_batch_tokens=settings.micro_batch_tokens or max(LEAST_MICRO_BATCH, min(most, tokens)),
            stored_tokens=stored if checkpointing is None else 0 if checkpointing else 2**62,
            chunk_tokens=min(
                logit_rows, max(1, (2**23 if not gpu else 2**28 if fused else 2**27) // config.vocab_size)
            ),
            sampling_rows=min(settings.most_rows(gpu), drawn),
            cache_tokens=int(room * CACHES / max(1, models) / (2 * blocks * key * itemsize)),
            keys_per_token=max(1, block // (2 * key * itemsize)),
        )

    def shrink(self) -> str | None:
        """Halves the passes, for `within_memory`."""
        if self.micro_batch_tokens < 2 * LEAST_MICRO_BATCH:
            return None
        self.micro_batch_tokens //= 2
        self.stored_tokens //= 2
        self.chunk_tokens = max(1, self.chunk_tokens // 2)
        return f"micro-batches of {self.micro_batch_tokens} tokens"
