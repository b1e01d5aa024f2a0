"""The caller's end of one fork server, which runs one job at a time."""

import marshal
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NoReturn

from sparring.sandbox.jobs import Result, SandboxError
from sparring.sandbox.protocol import CONFINED, EXIT, Request
from sparring.sandbox.reply import ran_out_of_cpu, read_result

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
_FLAGS = ("-S", "-s", "-P", "-B", "-X", "utf8", "-W", "ignore")  # not -I, which would ignore PYTHONHASHSEED
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "LC_ALL": "C"}  # a locale archive would count against the memory limit
_NEEDED_TO_START = ("LD_LIBRARY_PATH", "PYTHONHOME")


class Worker:
    """`submit` a request, wait until this is readable or its `deadline` has passed, then `collect` the result."""

    def __init__(self, *, landlock: bool) -> None:
        self.deadline = 0.0
        self._files = [FileIO(os.memfd_create(name), "r+") for name in ("job", "reply", "output")]
        self._job, self._reply, self._output = self._files
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        shared = theirs.fileno(), self._job.fileno(), self._reply.fileno()
        arguments = Path(__file__).parent, os.getpid(), *shared, int(landlock)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, *_FLAGS, "-c", _BOOT, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=shared,
                cwd="/",
                env=_ENVIRONMENT | {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ},
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )

    def fileno(self) -> int:
        return self._control.fileno()

    def submit(self, request: Request) -> None:
        for file in self._files:
            file.truncate(0)
            file.seek(0)
        os.pwrite(self._job.fileno(), marshal.dumps(tuple(request)), 0)
        self._request, self._started = request, time.monotonic()
        self.deadline = self._started + request.wall_seconds + GRACE_SECONDS
        with suppress(ConnectionError):  # `collect` reports a dead server
            self._control.send(b"j", socket.MSG_NOSIGNAL)

    def collect(self) -> Result:
        """The job's result. Raises `SandboxError` for a fault that the program cannot have caused."""
        try:
            exit_code, cpu_seconds = EXIT.unpack(self._control.recv(EXIT.size) or self._fail("the fork server died"))
        except BlockingIOError:
            self._fail("the fork server stopped answering")
        except ConnectionError:
            self._fail("the fork server died")
        request = self._request
        if os.pread(self._job.fileno(), 1, 0) != CONFINED:
            self._fail("a child could not confine itself")
        timer_due = ran_out_of_cpu(request, cpu_seconds) or time.monotonic() - self._started >= request.wall_seconds
        if exit_code == -signal.SIGKILL and not timer_due:
            self._fail("a child was killed from outside; is the machine out of memory?")
        return read_result(request, exit_code, cpu_seconds, _contents(self._reply), _contents(self._output))

    def close(self) -> None:
        self.process.kill()  # its child dies with it
        self.process.wait()
        self._control.close()
        for file in self._files:
            file.close()

    def _fail(self, reason: str) -> NoReturn:
        raise SandboxError(f"{reason}\n{_contents(self._output)[-2000:].decode(errors='replace')}".strip())


def _contents(file: FileIO) -> bytes:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
