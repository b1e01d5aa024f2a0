"""The seccomp allow-list. A system call that is not named here kills the process."""

import ctypes
import errno
import mmap
import os
import struct

from sparring.sandbox.linux import PR_SET_SECCOMP, native, prctl

# Each table gives a call's number on x86_64 and on aarch64.
ALLOWED = {
    "read": (0, 63),
    "write": (1, 64),
    "readv": (19, 65),
    "writev": (20, 66),
    "pread64": (17, 67),
    "lseek": (8, 62),
    "close": (3, 57),
    "fstat": (5, 80),
    "brk": (12, 214),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "mprotect": (10, 226),
    "futex": (202, 98),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132),
    "restart_syscall": (219, 128),
    "clock_gettime": (228, 113),
    "clock_getres": (229, 114),
    "gettimeofday": (96, 169),
    "time": (201, None),
    "times": (100, 153),
    "getrusage": (98, 165),
    "getrandom": (318, 278),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "getuid": (102, 174),
    "geteuid": (107, 175),
    "getgid": (104, 176),
    "getegid": (108, 177),
    "getcwd": (79, 17),
    "uname": (63, 160),
    "sysinfo": (99, 179),
    "sched_getaffinity": (204, 123),
    "sched_yield": (24, 124),
    "exit": (60, 93),
    "exit_group": (231, 94),
}
# What importing a module needs: allowed only if Landlock is there to say which files.
FILE_ACCESS = {
    "open": (2, None),
    "openat": (257, 56),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "getdents64": (217, 61),
}
# Allowed, and then refused with EACCES if an argument has a bit of `_FORBIDDEN_BITS`.
RESTRICTED = {"mmap": (9, 222), "madvise": (28, 233), "fcntl": (72, 25)}
# These fail with EACCES, because libraries try them in passing, often on import, and cope.
REFUSED = {
    "ioctl": (16, 29),
    "socket": (41, 198),
    "epoll_create1": (291, 20),
    "poll": (7, None),
    "ppoll": (271, 73),
    "prlimit64": (302, 261),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
}
# These succeed without waiting, so that a sleeping program cannot hold a worker for free.
SKIPPED = {"nanosleep": (35, 101), "clock_nanosleep": (230, 115)}

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_FORBIDDEN_BITS = {  # call: (argument, bits)
    "open": (1, _WRITING),
    "openat": (2, _WRITING),
    "mmap": (3, mmap.MAP_SHARED),  # shared pages outlive their mapping, and so escape the memory limit
    "madvise": (2, 0xFFFFFFF0),  # higher advice lets root poison physical pages
    "fcntl": (1, 0xFFFFFFFC),  # higher commands can signal other processes
}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_KILL, _ERRNO, _ALLOW = 0x80000000, 0x00050000, 0x7FFF0000
_REFUSE = _ERRNO | errno.EACCES
_MODE_FILTER = 2


class Filter:
    """The allow-list as a BPF program: compiled once in the fork server, installed by each child."""

    def __init__(self, *, file_access: bool) -> None:
        program = [
            _instruction(_LOAD, _ARCHITECTURE),
            _instruction(_IF_EQUAL, native(0xC000003E, 0xC00000B7), skip_if_true=1),
            _instruction(_RETURN, _KILL),
            _instruction(_LOAD, _NUMBER),
        ]
        for calls, action in (
            (ALLOWED | RESTRICTED, _ALLOW),
            (FILE_ACCESS, _ALLOW if file_access else _REFUSE),
            (REFUSED, _REFUSE),
            (SKIPPED, _ERRNO),
        ):
            for name, numbers in calls.items():
                if (number := native(*numbers)) is not None:
                    body = _decide(name, action)
                    program += [_instruction(_IF_EQUAL, number, skip_if_false=len(body)), *body]
        program.append(_instruction(_RETURN, _KILL))
        self._code = ctypes.create_string_buffer(b"".join(program))
        self._header = struct.pack("HP", len(program), ctypes.addressof(self._code))  # struct sock_fprog

    def install(self) -> None:
        prctl(PR_SET_SECCOMP, _MODE_FILTER, self._header)


def _decide(name: str, action: int) -> list[bytes]:
    if name not in _FORBIDDEN_BITS:
        return [_instruction(_RETURN, action)]
    argument, bits = _FORBIDDEN_BITS[name]
    return [
        _instruction(_LOAD, _ARGUMENTS + 8 * argument),
        _instruction(_IF_ANY_BIT, bits, skip_if_false=1),
        _instruction(_RETURN, _REFUSE),
        _instruction(_RETURN, action),
    ]


def _instruction(code: int, operand: int | None, *, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)
