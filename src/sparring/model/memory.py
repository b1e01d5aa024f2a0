"""How much memory the process has needed."""

import resource
import sys

import torch

from sparring.model.hardware import Hardware


def peak_memory_gib(hardware: Hardware) -> float:
    """What torch has reserved on a GPU, or else resident memory."""
    if hardware.gpu:
        return torch.cuda.max_memory_reserved(hardware.device) / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
