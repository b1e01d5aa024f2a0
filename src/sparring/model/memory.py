"""How much memory the process has needed, and what happens when a GPU has no more."""

import gc
import logging
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from sparring.errors import UsageError
from sparring.model.hardware import Hardware

T = TypeVar("T")

log = logging.getLogger(__name__)


def peak_memory_gib(hardware: Hardware) -> float:
    """What torch has reserved on a GPU, or else resident memory."""
    if hardware.gpu:
        return torch.cuda.max_memory_reserved(hardware.device) / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def within_memory(work: Callable[[], T], shrink: Callable[[], str | None]) -> T:
    """Repeats `work` until it fits. `shrink` makes it smaller and says how, or returns None if it cannot."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if not (change := shrink()):
                raise
            log.warning("The GPU is out of memory; trying again with %s.", change)
        gc.collect()  # only here has the error let go of the attempt's tensors
        torch.cuda.empty_cache()


@contextmanager
def memory_advice() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UsageError(
            "the GPU is out of memory, and smaller batches cannot help; "
            "choose smaller models or shorter prompts and answers, or --policy.quantize nf4"
        ) from error
