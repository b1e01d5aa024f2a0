"""The few Linux calls that Python's standard library lacks, for x86_64 and aarch64."""

import ctypes
import os
import signal
import struct
import sys

MACHINES = ("x86_64", "aarch64")
SUPPORTED = sys.platform == "linux" and os.uname().machine in MACHINES and sys.maxsize > 2**32

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38


def native(x86_64: int | None, aarch64: int | None) -> int | None:
    """Pick this machine's number for a system call. None means that the call does not exist here."""
    return x86_64 if os.uname().machine == "x86_64" else aarch64


if SUPPORTED:
    _syscall = ctypes.CDLL(None, use_errno=True).syscall
    _syscall.restype = ctypes.c_long
    _PRCTL, _TIMER_CREATE, _TIMER_SETTIME = native(157, 167), native(222, 107), native(223, 110)

_KILL_EVENT = struct.pack("Qii48x", 0, signal.SIGKILL if SUPPORTED else 0, 0)  # struct sigevent, SIGEV_SIGNAL


def syscall(number: int | None, *arguments: object) -> int:
    """Make a system call with integers and pointers as arguments. Raises `OSError` if it fails."""
    result: int = _syscall(*[ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)])
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {number}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, first: int, second: object = 0) -> None:
    syscall(_PRCTL, option, first, second, 0, 0)


def die_with(parent: int) -> None:
    """Have the kernel kill this process when its parent ends, however that happens."""
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def kill_after(seconds: float, clock: int) -> None:
    """Send this process SIGKILL, which it can neither catch nor block, once `clock` has advanced by `seconds`."""
    timer = ctypes.c_int()
    syscall(_TIMER_CREATE, clock, _KILL_EVENT, ctypes.byref(timer))
    nanoseconds = max(1, round(seconds * 1e9))  # zero would disarm the timer
    syscall(_TIMER_SETTIME, timer.value, 0, struct.pack("4q", 0, 0, *divmod(nanoseconds, 10**9)), 0)
