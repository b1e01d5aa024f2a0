"""Confinement on macOS: a Seatbelt profile for each child, and the figures that the watchdog needs.

macOS does not enforce limits on address space, so the watchdog ends a child whose memory passes the limit.
"""

import ctypes
import json
import math
import os
import resource
import struct

from sparring.sandbox.library import library_folders, library_paths

_RUSAGE_INFO_V0 = struct.Struct("16xQQ40xQ16x")  # user time, system time, physical footprint


class Confinement:
    def __init__(self, memory_bytes: int, files: bool) -> None:
        self._system = ctypes.CDLL("/usr/lib/libSystem.B.dylib", use_errno=True)
        ctypes.CDLL("/usr/lib/libsandbox.1.dylib")  # or every child would load it
        self._profile = profile().encode()
        timebase = (ctypes.c_uint32 * 2)()
        self._system.mach_timebase_info(timebase)
        self._tick_seconds: float = timebase[0] / timebase[1] / 1e9  # a nanosecond only on Intel

    def enter(self, cpu_seconds: float) -> None:
        """Confine a child."""
        backstop = math.ceil(cpu_seconds) + 1  # nothing ties a child's life to its server's here
        resource.setrlimit(resource.RLIMIT_CPU, (backstop, backstop))
        error = ctypes.c_char_p()
        if self._system.sandbox_init(self._profile, ctypes.c_uint64(0), ctypes.byref(error)):
            raise OSError(f"Seatbelt refused the profile: {error.value!r}")

    def usage(self, child: int) -> tuple[float, int]:
        """A running child's CPU seconds and bytes of memory."""
        record = ctypes.create_string_buffer(_RUSAGE_INFO_V0.size)
        if self._system.proc_pid_rusage(child, 0, record):
            raise OSError(ctypes.get_errno(), "proc_pid_rusage failed")
        user, system, footprint = _RUSAGE_INFO_V0.unpack(record.raw)
        return (user + system) * self._tick_seconds, footprint

    def peak_memory(self, usage: resource.struct_rusage) -> int:
        return usage.ru_maxrss


def profile() -> str:
    """Read the standard library, keep plain files in the working directory, and nothing else."""
    scratch = _quoted(os.curdir)
    readable = [f"(literal {_quoted(folder)})" for folder in library_folders()]
    readable += [f"(subpath {_quoted(path)})" for path in library_paths()]
    return f"""
        (version 1)
        (deny default)
        (deny process-info*)
        (allow process-info* (target self))
        (allow file-read-metadata)
        (allow file-read* file-map-executable {" ".join(readable)})
        (allow file-read* (subpath {scratch}))
        (allow file-write-create file-write-data (require-all (subpath {scratch}) (vnode-type REGULAR-FILE)))
    """


def _quoted(path: str) -> str:
    return json.dumps(os.path.realpath(path), ensure_ascii=False)
