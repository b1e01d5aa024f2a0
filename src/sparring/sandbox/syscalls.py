"""Linux system calls that Python's standard library lacks, for x86_64 and aarch64."""

import ctypes
import os
from collections.abc import Callable
from functools import partial

MACHINES = ("x86_64", "aarch64")

_libc = ctypes.CDLL(None, use_errno=True)


def native(x86_64: int | None, aarch64: int | None) -> int | None:
    """Pick this machine's number for a system call. None means that the call does not exist here."""
    return x86_64 if os.uname().machine == "x86_64" else aarch64


def prepared(number: int | None, *arguments: object) -> Callable[[], int]:
    """A call with integers and pointers as arguments, which returns -1 if it fails. A child need not convert them."""
    return partial(_libc.syscall, *[ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)])


def syscall(number: int | None, *arguments: object) -> int:
    """Make a system call now. Raises `OSError` if it fails."""
    result = prepared(number, *arguments)()
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {number}: {os.strerror(ctypes.get_errno())}")
    return result
