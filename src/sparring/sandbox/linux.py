"""Confinement on Linux. The server takes on every layer that it can bear itself, so that a child has little to add."""

import ctypes
import os
import resource
import signal
import struct
import time

from sparring.sandbox import landlock, seccomp
from sparring.sandbox.rlimits import lower_limit
from sparring.sandbox.syscalls import native, prepared, syscall

_PRCTL, _CAPGET, _CAPSET = native(157, 167), native(125, 90), native(126, 91)
_SET_PDEATHSIG, _SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVS = 1, 4, 22, 38
_MODE_FILTER = 2
_CAPABILITIES_V3 = 0x20080522
_FILE_CAPABILITIES = 0b110  # root may need these to read a Python that another user installed; Landlock binds them


class Confinement:
    """Confines the server that makes it. `files` is whether Landlock is there to say which files may be opened."""

    def __init__(self, memory_bytes: int, files: bool) -> None:
        self._server = os.getpid()
        lower_limit(resource.RLIMIT_AS, memory_bytes)
        _drop_capabilities()
        syscall(_PRCTL, _SET_DUMPABLE, 0, 0, 0, 0)  # no core dumps, and no way in through /proc
        syscall(_PRCTL, _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        if files:
            landlock.restrict()
        syscall(_PRCTL, _SET_SECCOMP, _MODE_FILTER, seccomp.server_filter(files=files), 0, 0)
        self._die_with_server = prepared(_PRCTL, _SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        self._filter = prepared(_PRCTL, _SET_SECCOMP, _MODE_FILTER, seccomp.child_filter(), 0, 0)

    def enter(self, cpu_seconds: float) -> None:
        """Confine a child."""
        if self._die_with_server() or os.getppid() != self._server or self._filter():
            raise OSError(ctypes.get_errno(), "prctl failed")

    def usage(self, child: int) -> tuple[float, int]:
        """A running child's CPU seconds, and 0 for its memory, which the kernel limits."""
        return time.clock_gettime(~child << 3 | 2), 0  # the clock id that clock_getcpuclockid gives

    def peak_memory(self, usage: resource.struct_rusage) -> int:
        return 0


def _drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0))
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable; low words, then high
    syscall(_CAPGET, header, sets)
    kept = sets[0] & _FILE_CAPABILITIES
    syscall(_CAPSET, header, (ctypes.c_uint32 * 6)(kept, kept))
