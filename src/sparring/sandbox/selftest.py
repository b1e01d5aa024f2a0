"""Programs that show, at every start, that the sandbox runs good code and stops bad code on this machine."""

import sys
from collections.abc import Callable, Sequence

from sparring.sandbox.jobs import Job, Result, SandboxError, SandboxSettings
from sparring.sandbox.protocol import Ending
from sparring.sandbox.values import Value


def self_test(run: Callable[[Sequence[Job]], list[Result]], settings: SandboxSettings) -> None:
    """Raise `SandboxError` unless each program ends as it must. All are harmless if confinement fails."""
    trials = {
        "returns a value": ("import math", Ending.FINISHED),
        "raises": ("1 / 0", Ending.EXCEPTION),
        "reads a file": (f"open({sys.executable!r}, 'rb')", Ending.DENIED_CALL),
        "sends a signal": ("import os; os.kill(os.getpid(), 0)", Ending.DENIED_CALL),
        "takes too much memory": (f"bytes({settings.memory_mb} << 20)", Ending.MEMORY),
        "takes too long": ("import time\nwhile time.process_time() < 0.5: pass", Ending.TIMEOUT),
    }
    jobs = [
        Job(source, calls=("math.factorial(4)",), cpu_seconds=0.01 if ending is Ending.TIMEOUT else 1.0)
        for source, ending in trials.values()
    ]
    for (behaviour, (_, ending)), result in zip(trials.items(), run(jobs), strict=True):
        if result.ending is not ending or (ending is Ending.FINISHED and result.values != (Value.of(24),)):
            raise SandboxError(
                f"The sandbox failed its self-test, so no code will run: a program that {behaviour} "
                f"should end as '{ending}', and ended as '{result.ending}'. {result.error}".strip()
            )
