"""The fork server: a clean interpreter that forks one child per job, and confines it.

The server never reads a job, so a child inherits nothing of the caller or of an earlier job.
"""

import gc
import marshal
import math
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from sparring.sandbox import landlock, linux, program, seccomp
from sparring.sandbox.protocol import CONFINED, EXIT, Request

PRELOADED = """
    array binascii bisect cmath collections copy datetime decimal enum fractions functools heapq itertools json math
    operator random re statistics string typing zlib encodings.latin_1
"""
"""Modules that solutions often import. Every further one makes each fork a little slower."""

PRELOADED_WITHOUT_FILES = """
    __future__ _strptime abc ast base64 calendar contextlib csv dataclasses difflib graphlib hashlib io keyword numbers
    pprint queue struct textwrap traceback unicodedata warnings encodings.ascii encodings.unicode_escape
    encodings.utf_16
"""
"""Loaded as well when there is no Landlock, because a child then cannot open even the standard library."""


def serve(caller: int, control: int, job: int, reply: int, use_landlock: int) -> None:
    """Fork a child for each byte from the socket `control`, until it closes."""
    linux.die_with(caller)
    linux.prctl(linux.PR_SET_DUMPABLE, 0)  # no core dumps, and no way in through /proc
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it; here it enforces the output limit
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the caller ignores it, wait4 would report nothing
    os.environ.clear()
    del sys.argv[1:]
    for name in (PRELOADED if use_landlock else PRELOADED + PRELOADED_WITHOUT_FILES).split():
        with suppress(ImportError):  # some builds of Python lack zlib, for one
            __import__(name)
    if use_landlock:
        landlock.restrict()
    allow_list = seccomp.Filter(file_access=bool(use_landlock))
    server = os.getpid()
    gc.freeze()  # or a child's first collection would copy every page

    while os.read(control, 1):
        child = os.fork()
        if child == 0:
            os.close(control)
            _run_child(server, job, reply, allow_list)
        _, status, usage = os.wait4(child, 0)
        os.write(control, EXIT.pack(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime))


def _run_child(server: int, job: int, reply: int, allow_list: seccomp.Filter) -> NoReturn:
    leave, code = os._exit, 1  # the program may replace os._exit
    try:
        linux.die_with(server)
        request = Request(*marshal.loads(os.pread(job, os.fstat(job).st_size, 0)))
        _set_limits(request)
        allow_list.install()
        os.write(job, CONFINED)
        os.close(job)
        program.run(request, reply)
        code = 0
    except BaseException as error:
        print(repr(error), file=sys.stderr, flush=True)
    finally:
        leave(code)


def _set_limits(request: Request) -> None:
    for kind, limit in (
        (resource.RLIMIT_AS, request.memory_bytes),
        (resource.RLIMIT_FSIZE, request.output_bytes + 1),  # the extra byte shows that the limit was passed
        (resource.RLIMIT_CPU, math.ceil(request.cpu_seconds) + 1),
        (resource.RLIMIT_NOFILE, 64),
    ):
        _, inherited = resource.getrlimit(kind)
        lowest = limit if inherited == resource.RLIM_INFINITY else min(limit, inherited)
        resource.setrlimit(kind, (lowest, lowest))
    linux.kill_after(request.cpu_seconds, time.CLOCK_PROCESS_CPUTIME_ID)
    linux.kill_after(request.wall_seconds, time.CLOCK_MONOTONIC)
