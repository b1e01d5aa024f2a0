"""The seccomp filters. A system call that is not named here kills the process.

Installing a filter takes time in proportion to its length. So the server installs the long allow-list once, and each
child adds a short filter that takes away what only the server needs.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator, Mapping

from sparring.sandbox.syscalls import native

Calls = Mapping[str, tuple[int | None, int | None]]  # a call's number on x86_64 and on aarch64

ALLOWED = {
    "read": (0, 63),
    "write": (1, 64),
    "readv": (19, 65),
    "writev": (20, 66),
    "pread64": (17, 67),
    "pwrite64": (18, 68),
    "ftruncate": (77, 46),
    "dup": (32, 23),
    "dup2": (33, None),
    "dup3": (292, 24),
    "fcntl": (72, 25),
    "lseek": (8, 62),
    "close": (3, 57),
    "fstat": (5, 80),
    "brk": (12, 214),
    "mmap": (9, 222),
    "madvise": (28, 233),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "mprotect": (10, 226),
    "set_robust_list": (273, 99),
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
    "getppid": (110, 173),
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
# Allowed only if Landlock is there to say which files.
FILE_ACCESS = {
    "open": (2, None),
    "openat": (257, 56),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "getdents64": (217, 61),
}
# For the server alone. A file that is mapped into memory would live on without its name, where nothing counts it.
REMOVING = {"unlink": (87, None), "unlinkat": (263, 35), "rmdir": (84, None)}
SERVER_ONLY = {"clone": (56, 220), "fork": (57, None), "kill": (62, 129), "prctl": (157, 167), "setitimer": (38, 103)}
WAITING = {"wait4": (61, 260)}  # a child has nobody to wait for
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
    "rename": (82, None),
    "renameat": (264, 38),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
}
# These succeed without waiting, so that no program can hold a worker without using up its CPU time.
SKIPPED = {
    "nanosleep": (35, 101),
    "clock_nanosleep": (230, 115),
    "futex": (202, 98),
    "fsync": (74, 82),
    "fdatasync": (75, 83),
}

_LOAD, _AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_KILL, _ERRNO, _ALLOW = 0x80000000, 0x00050000, 0x7FFF0000
_REFUSE = _ERRNO | errno.EACCES
_ACCESS_MODE = os.O_WRONLY | os.O_RDWR
_MAP_SHARED = 1


def server_filter(*, files: bool) -> object:
    exceptions = {
        "open": _odd_opening(1),
        "openat": _odd_opening(2),
        "mmap": _if_any_bit(3, _MAP_SHARED),  # shared pages outlive their mapping, and so escape the memory limit
        "madvise": _if_any_bit(2, 0xFFFFFFF0),  # higher advice can reach physical pages
        "fcntl": _if_equal(1, 0xFFFFFFFF, 1030, _ALLOW) + _if_any_bit(1, 0xFFFFFFFC),  # but for dup, these can signal
        "futex": _if_any_bit(3, 0xFFFFFFFF, _ERRNO | errno.ETIMEDOUT),  # a wait with a time limit has reached it
    }
    program = [
        _instruction(_LOAD, _ARCHITECTURE),
        _instruction(_IF_EQUAL, native(0xC000003E, 0xC00000B7), skip_if_true=1),
        _instruction(_RETURN, _KILL),
        _instruction(_LOAD, _NUMBER),
        *_rules(ALLOWED | SERVER_ONLY | WAITING, _ALLOW, exceptions),
        *_rules(FILE_ACCESS | REMOVING, _ALLOW if files else _REFUSE, exceptions),
        *_rules(REFUSED, _REFUSE, exceptions),
        *_rules(SKIPPED, _ERRNO, exceptions),
        _instruction(_RETURN, _KILL),
    ]
    return _compiled(program)


def child_filter() -> object:
    program = [
        _instruction(_LOAD, _NUMBER),
        *_rules(SERVER_ONLY, _KILL, {}),
        *_rules(REMOVING, _REFUSE, {}),
        _instruction(_RETURN, _ALLOW),
    ]
    return _compiled(program)


def _rules(calls: Calls, action: int, exceptions: Mapping[str, list[bytes]]) -> Iterator[bytes]:
    for name, numbers in calls.items():
        if (number := native(*numbers)) is not None:
            body = [*exceptions.get(name, ()), _instruction(_RETURN, action)]
            yield _instruction(_IF_EQUAL, number, skip_if_false=len(body))
            yield from body


def _odd_opening(flags: int) -> list[bytes]:
    """The two ways to truncate a file that Landlock misses, and making a file without a name."""
    truncating = _if_equal(flags, _ACCESS_MODE | os.O_TRUNC, os.O_TRUNC) + _if_equal(flags, _ACCESS_MODE, _ACCESS_MODE)
    return truncating + _if_equal(flags, os.O_TMPFILE, os.O_TMPFILE)


def _if_any_bit(argument: int, bits: int, action: int = _REFUSE) -> list[bytes]:
    test = _instruction(_IF_ANY_BIT, bits, skip_if_false=1)
    return [_instruction(_LOAD, _ARGUMENTS + 8 * argument), test, _instruction(_RETURN, action)]


def _if_equal(argument: int, mask: int, value: int, action: int = _REFUSE) -> list[bytes]:
    test = _instruction(_AND, mask), _instruction(_IF_EQUAL, value, skip_if_false=1)
    return [_instruction(_LOAD, _ARGUMENTS + 8 * argument), *test, _instruction(_RETURN, action)]


def _instruction(code: int, operand: int | None, *, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)


class _Program(ctypes.Structure):  # struct sock_fprog
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _compiled(program: list[bytes]) -> object:
    return ctypes.byref(_Program(len(program), b"".join(program)))
