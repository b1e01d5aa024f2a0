"""The caller's end of one fork server, which runs one job at a time."""

import fcntl
import marshal
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import IO, NoReturn

from sparring.sandbox.jobs import Job, Result, SandboxError, SandboxSettings
from sparring.sandbox.protocol import CONFINED, EXIT, ORDER, UNCONFINED, Request
from sparring.sandbox.reply import Exit, Terms, read_result
from sparring.sandbox.syscalls import native, syscall

GRACE_SECONDS = 30.0
"""A server that is silent for this long after its child's last moment is stuck."""

# Empty stand-ins for the packages let the server import its modules without the rest of Sparring, or site-packages.
_BOOT = """
import sys
for name in ("sparring", "sparring.sandbox"):
    sys.modules[name] = type(sys)(name)
    sys.modules[name].__path__ = [sys.argv[1]]
from sparring.sandbox.server import serve
serve(*map(int, sys.argv[2:]))
"""
_FLAGS = ("-S", "-s", "-P", "-X", "utf8", "-W", "ignore")  # not -I, which would ignore PYTHONHASHSEED
_ENVIRONMENT = {
    "LC_ALL": "C",  # a locale archive would count against the memory limit
    "LD_BIND_NOW": "1",  # or every child would look up the same symbols again
}
_NEEDED_TO_START = ("LD_LIBRARY_PATH", "PYTHONHOME")
_MEMFD_CREATE, _CLOSE_ON_EXEC = native(319, 279), 1  # builds of Python for an old glibc have no os.memfd_create


def wall_seconds(cpu_seconds: float) -> float:
    """The backstop for a program that stalls. It is generous, so that a busy machine changes no result."""
    return 10 + 20 * cpu_seconds


class Worker:
    """`submit` a job, wait until `descriptor` is readable or its `deadline` has passed, then `collect` the result."""

    def __init__(self, settings: SandboxSettings, python: str, *, files: bool, seed: int) -> None:
        self.deadline = 0.0
        self._settings = settings
        self._scratch: str | None = None
        with ExitStack() as stack, ExitStack() as lent:
            self._files = [stack.enter_context(_unnamed_file()) for _ in range(3)]
            self._job, self._reply, self._output = (file.fileno() for file in self._files)
            self._control, theirs = map(stack.enter_context, socket.socketpair())
            self._control.setblocking(False)
            self.descriptor = self._control.fileno()
            if files:
                self._scratch = tempfile.mkdtemp(prefix="sparring-")
                stack.callback(self._remove_scratch)
            # Above 2: if the caller has closed a standard stream, one of these has taken its number.
            shared = [fcntl.fcntl(own, fcntl.F_DUPFD_CLOEXEC, 3) for own in (theirs, self._job, self._reply)]
            for descriptor in shared:
                lent.callback(os.close, descriptor)
            limits = int(files), settings.memory_mb << 20, settings.output_kb << 10
            arguments = Path(__file__).parent, os.getpid(), *shared, *limits, seed
            inherited = {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ}
            self.process = subprocess.Popen(
                [python, *_FLAGS, *["-B"] * sys.dont_write_bytecode, "-c", _BOOT, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=shared,
                cwd=self._scratch or "/",
                env=_ENVIRONMENT | inherited | {"PYTHONHASHSEED": str(seed)},
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )
            theirs.close()
            stack.pop_all()

    def submit(self, job: Job) -> None:
        for descriptor in (self._reply, self._output):
            os.ftruncate(descriptor, 0)
            os.lseek(descriptor, 0, os.SEEK_SET)
        request: Request = job.source, job.setup, tuple(job.calls), tuple(v.data for v in job.inputs), job.module
        os.ftruncate(self._job, os.pwrite(self._job, UNCONFINED + marshal.dumps(request), 0))
        cpu_seconds = job.cpu_seconds or self._settings.cpu_seconds
        self._terms = Terms(len(job.calls), cpu_seconds, wall_seconds(cpu_seconds), self._settings.output_kb << 10)
        self.deadline = time.monotonic() + self._terms.wall_seconds + GRACE_SECONDS
        with suppress(ConnectionError):  # `collect` reports a dead server
            self._control.send(ORDER.pack(cpu_seconds, self._terms.wall_seconds), getattr(socket, "MSG_NOSIGNAL", 0))

    def collect(self) -> Result:
        """The job's result. Raises `SandboxError` for a fault that the program cannot have caused."""
        try:
            exit = Exit(*EXIT.unpack(self._control.recv(EXIT.size) or self._fail("the fork server died")))
        except BlockingIOError:
            self._fail("the fork server stopped answering")
        except ConnectionError:
            self._fail("the fork server died")
        if not exit.limit_passed:
            if os.pread(self._job, 1, 0) != CONFINED:
                self._fail("a child could not confine itself")
            if exit.code == -signal.SIGKILL and sys.platform == "linux":  # on macOS a program can kill itself
                self._fail("a child was killed from outside; is the machine out of memory?")
        return read_result(self._terms, exit, _contents(self._reply), _contents(self._output))

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group that has ended
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._control.close()
        for file in self._files:
            file.close()
        self._remove_scratch()

    def _remove_scratch(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _fail(self, reason: str) -> NoReturn:
        raise SandboxError(f"{reason}\n{_contents(self._output)[-2000:].decode(errors='replace')}".strip())


def _unnamed_file() -> IO[bytes]:
    if sys.platform == "darwin":
        return tempfile.TemporaryFile(buffering=0)
    return FileIO(syscall(_MEMFD_CREATE, b"sparring", _CLOSE_ON_EXEC), "r+")


def _contents(descriptor: int) -> bytes:
    return os.pread(descriptor, os.lseek(descriptor, 0, os.SEEK_END), 0)
