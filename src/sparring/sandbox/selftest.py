"""Programs that show, at every start, that the sandbox runs good code and stops bad code on this machine."""

import sys
from collections.abc import Callable, Sequence

from sparring.sandbox.jobs import Job, Result, SandboxError, SandboxSettings
from sparring.sandbox.protocol import Ending
from sparring.sandbox.values import Value


def trials(settings: SandboxSettings) -> dict[str, tuple[str, Ending]]:
    """What each program does, its source, and how it must end. All are harmless if confinement fails."""
    return {
        "returns a value": ("import math", Ending.FINISHED),
        "raises": ("1 / 0", Ending.EXCEPTION),
        "reads a file": (f"open({sys.executable!r}, 'rb')", Ending.DENIED_CALL),
        "writes a file": ("import os; open(os.__file__, 'r+b')", Ending.DENIED_CALL),
        "opens a port": ("import _socket; _socket.socket().bind(('127.0.0.1', 0))", Ending.DENIED_CALL),
        "starts a process": ("import os; os.fork() or os._exit(0)", Ending.DENIED_CALL),
        "sends a signal": ("import os; os.kill(os.getppid(), 0)", Ending.DENIED_CALL),
        "takes too much memory": (f"b'x' * ({settings.memory_mb} << 20)", Ending.MEMORY),
        "takes too long": ("import time\nwhile time.process_time() < 2: pass", Ending.TIMEOUT),
    }


def self_test(run: Callable[[Sequence[Job]], list[Result]], settings: SandboxSettings) -> None:
    """Raise `SandboxError` unless each program ends as it must."""
    programs = trials(settings)
    jobs = [
        Job(source, calls=("math.factorial(4)",), cpu_seconds=0.005 if ending is Ending.TIMEOUT else 30.0)
        for source, ending in programs.values()
    ]
    for (behaviour, (_, ending)), result in zip(programs.items(), run(jobs), strict=True):
        unstopped = ending is Ending.TIMEOUT and result.cpu_seconds >= 2
        if result.ending is not ending or unstopped or (ending is Ending.FINISHED and result.values != (Value.of(24),)):
            raise SandboxError(
                f"The sandbox failed its self-test, so no code will run: a program that {behaviour} "
                f"should end as '{ending}', and ended as '{result.ending}'. {result.error}".strip()
            )
