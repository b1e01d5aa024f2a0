"""What a caller gives the sandbox and what it gets back."""

from collections.abc import Generator
from dataclasses import dataclass, field

from sparring.errors import require
from sparring.sandbox.protocol import Ending
from sparring.sandbox.values import Value

INTERPRETERS = 16


class SandboxError(Exception):
    """The sandbox itself failed. This says nothing about the program, so it must never become a reward."""


@dataclass(frozen=True)
class SandboxSettings:
    """The limits on each program, and how many run at once."""

    cpu_seconds: float = 1.0
    """CPU time for one program and all its tests. The judge raises it for a task whose reference is slow."""
    memory_mb: int = 512
    """Address space for one program, the interpreter's own included."""
    output_kb: int = 1024
    """The most that a program may print, and also the most that its results may take when encoded."""
    workers: int | None = None
    """Programs that run at once. By default one per core, up to 64."""
    landlock: bool = True
    """Use Landlock if the kernel has it. Without it, programs open no files and import only preloaded modules."""
    python: str | None = field(default=None, repr=False)  # a store counts attempts under the repr
    """The command or path of the Python that runs programs, from 3.11 on. By default, the one that runs Sparring."""

    def __post_init__(self) -> None:
        require(0 < self.cpu_seconds <= 3600, f"sandbox.cpu_seconds must be in (0, 3600], not {self.cpu_seconds}")
        require(64 <= self.memory_mb <= 2**20, f"sandbox.memory_mb must be from 64 to 1048576, not {self.memory_mb}")
        require(1 <= self.output_kb <= 2**16, f"sandbox.output_kb must be from 1 to 65536, not {self.output_kb}")
        require(self.workers is None or self.workers >= 1, f"sandbox.workers must be at least 1, not {self.workers}")


@dataclass(frozen=True)
class Job:
    """A program to run, and expressions to evaluate in its namespace. The program can read all of it."""

    source: str | bytes
    """Bytes are decoded as a source file is, by their coding line."""
    setup: str = ""
    """Statements to run after the program."""
    calls: tuple[str, ...] = ()
    """Expressions whose values come back. One that raises does not stop the rest."""
    inputs: tuple[Value, ...] = ()
    """Data for the job's code, which gets a fresh copy of number `i` from `__input__(i)`."""
    module: str = "program"
    """The program's `__name__`. Make it `__main__` to run it as a script."""
    cpu_seconds: float | None = None
    """Replaces the sandbox's limit for this job."""
    interpreter: int = 0
    """Each number is a separately started interpreter, with its own hash seed, `random` seed and addresses."""

    def __post_init__(self) -> None:
        require(0 <= self.interpreter < INTERPRETERS, f"a job's interpreter must be from 0 to {INTERPRETERS - 1}")
        require(self.cpu_seconds is None or self.cpu_seconds > 0, "a job's cpu_seconds must be above 0")


@dataclass(frozen=True)
class Result:
    ending: Ending
    """What stopped the process, or else the first exception; `FINISHED` only if every call returned."""
    loaded: bool
    """Whether the source and the setup ran to their end."""
    values: tuple[Value | None, ...]
    """One per call: None where it raised or was never reached."""
    output: str
    """Standard output and standard error together."""
    error: str
    cpu_seconds: float


type Plan[T] = Generator[Job, Result, T]
"""Jobs that depend on each other's results, as a generator: `result = yield Job(...)`, and at last `return`."""
