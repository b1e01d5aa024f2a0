"""How the process holds its memory, how much it has needed, and what happens when there is no more."""

import ctypes
import gc
import logging
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from sparring.errors import UsageError
from sparring.model.hardware import Hardware

SMALLER = "choose smaller models, or hold them in 4 bits with --policy.quantize nf4 and --seats.NAME.quantize nf4"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of glibc's mallopt

log = logging.getLogger(__name__)


def keep_freed_memory() -> None:
    """Up to 2 GiB. Else glibc gives each pass's tensors back to the system, and the next pass faults them in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # macOS and musl have none
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_MMAP_THRESHOLD, 2**25)  # where it would rise to by itself, which the call above has stopped


def peak_memory_gib(hardware: Hardware) -> float:
    """What torch has reserved on a GPU, or else resident memory."""
    if hardware.cuda:
        return max(map(torch.cuda.max_memory_reserved, hardware.devices)) / 2**30
    if hardware.gpu:
        return torch.mps.driver_allocated_memory() / 2**30  # it keeps no peak
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an error of its own."""
    signs = ("MPS backend out of memory", "DefaultCPUAllocator: can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def within_memory[T](work: Callable[[], T], shrink: Callable[[], str | None]) -> T:
    """Repeats `work` until it fits. `shrink` makes it smaller and says how, or returns None if it cannot."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            if not out_of_memory(error) or not (change := shrink()):
                raise
            log.warning("Out of memory; trying again with %s.", change)
        gc.collect()  # only here has the error let go of the attempt's tensors
        torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()


@contextmanager
def memory_advice() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not out_of_memory(error):
            raise
        advice = f"shorten prompts and answers, {SMALLER}"
        raise UsageError(f"the device is out of memory, and smaller batches cannot help; {advice}") from error
