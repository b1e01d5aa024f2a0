"""The fork server: a clean interpreter that forks one child per job, and confines it.

The server never reads a job, so a child inherits nothing of the caller or of an earlier job. A child's cost is
mostly the pages that it touches, so whatever can be done before the fork is.
"""

import builtins
import ctypes
import gc
import marshal
import os
import random
import resource
import signal
import sys
from contextlib import suppress
from io import TextIOWrapper
from typing import NoReturn, cast

from sparring.sandbox import program
from sparring.sandbox.protocol import CONFINED, ORDER
from sparring.sandbox.rlimits import lower_limit
from sparring.sandbox.watchdog import Watchdog

if sys.platform == "darwin":
    from sparring.sandbox.macos import Confinement
else:
    from sparring.sandbox.linux import Confinement

PRELOADED = """
    bisect collections copy datetime decimal enum fractions functools heapq itertools json math operator random re
    string typing binascii zlib encodings.latin_1
"""
"""Modules that solutions often import, or that need a system library. Each makes a fork a little slower."""

PRELOADED_WITHOUT_FILES = """
    __future__ _strptime abc array ast base64 calendar cmath contextlib csv dataclasses difflib graphlib hashlib io
    keyword mmap numbers pprint queue socket statistics struct textwrap traceback unicodedata warnings encodings.ascii
    encodings.unicode_escape encodings.utf_16 _ast_unparse _colorize _pylong annotationlib inspect
"""
"""Loaded as well when there is no Landlock, because a child then cannot open even the standard library.

The last five are for Python itself, which imports them on first use.
"""

MAX_OPEN_FILES = 64

# os.fork would also mend locks that only threads can break, and seed `random` afresh.
_fork = ctypes.PyDLL(None, use_errno=True).fork


def serve(
    caller: int, control: int, job: int, reply: int, files: int, memory_bytes: int, output_bytes: int, seed: int
) -> None:
    """Fork a child for each order from the socket `control`, until it closes."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the caller's mask is inherited
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it; here it enforces the output limit
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the caller ignores it, wait4 would report nothing
    os.environ.clear()
    del sys.argv[1:]
    vars(builtins).update(exit=sys.exit, quit=sys.exit)  # these come from `site`, which is not loaded
    cast(TextIOWrapper, sys.stdout).reconfigure(line_buffering=True)  # so that a killed program's lines are kept
    for name in (PRELOADED if files else PRELOADED + PRELOADED_WITHOUT_FILES).split():
        with suppress(ImportError):  # some builds of Python lack zlib, for one
            __import__(name)
    lower_limit(resource.RLIMIT_FSIZE, output_bytes + 1)  # the extra byte shows that the limit was passed
    lower_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    lower_limit(resource.RLIMIT_CORE, 0)
    confinement = Confinement(memory_bytes, bool(files))
    watchdog = Watchdog(caller, confinement, memory_bytes, bool(files))
    program.rehearse()
    # The kernel moves whole pages, so without this an object's place in its page would be alike in all interpreters.
    _ballast = [(object(), bytes(size)) for size in range(0, 512, 16) for _ in range(7 * seed)]
    random.seed(seed)
    gc.freeze()  # or a child's first collection would copy every page
    try:
        while order := os.read(control, ORDER.size):
            cpu_seconds, wall_seconds = ORDER.unpack(order)
            child = _fork()
            if child == 0:
                _run_child(confinement, cpu_seconds, control, job, reply)
            if child < 0:
                raise OSError(ctypes.get_errno(), "fork failed; is there a limit on processes?")
            os.write(control, watchdog.watch(child, cpu_seconds, wall_seconds))
    finally:
        watchdog.close()


def _run_child(confinement: Confinement, cpu_seconds: float, control: int, job: int, reply: int) -> NoReturn:
    leave, code = os._exit, 1  # the program may replace os._exit
    try:
        os.close(control)
        confinement.enter(cpu_seconds)
        os.pwrite(job, CONFINED, 0)
        request = marshal.loads(os.pread(job, os.lseek(job, 0, os.SEEK_END), len(CONFINED)))
        os.close(job)
        program.run(request, reply)
        code = 0
    except BaseException as error:
        print(repr(error), file=sys.stderr, flush=True)
    finally:
        leave(code)
