"""Turn what a child left behind into a `Result`, believing the server before anything that the child wrote."""

import signal
from typing import NamedTuple

from sparring.sandbox import protocol
from sparring.sandbox.jobs import Result
from sparring.sandbox.protocol import RAISED, RETURNED, Ending
from sparring.sandbox.values import Value

_Failure = tuple[Ending, str]

_RAISABLE = (Ending.SYNTAX_ERROR, Ending.EXCEPTION, Ending.MEMORY, Ending.DENIED_CALL)
_MALFORMED = Ending.CRASH, "the program wrote to the sandbox's reply"
_ERROR_BYTES = 2048
_LIMITS = {
    protocol.CPU_TIME: (Ending.TIMEOUT, "used more than {0.cpu_seconds:.3g} s of CPU time"),
    protocol.WALL_TIME: (Ending.TIMEOUT, "still waiting after {0.wall_seconds:.3g} s"),
    protocol.RESIDENT_MEMORY: (Ending.MEMORY, "used more memory than the limit"),
    protocol.SCRATCH: (Ending.OUTPUT_LIMIT, f"made more than {protocol.MAX_SCRATCH_FILES} files"),
}


class Terms(NamedTuple):
    """What a child was to do, and within what."""

    calls: int
    cpu_seconds: float
    wall_seconds: float
    output_bytes: int


class Exit(NamedTuple):
    code: int
    cpu_seconds: float
    limit_passed: int


def read_result(terms: Terms, exit: Exit, reply: bytes, output: bytes) -> Result:
    *lines, rest = reply.split(b"\n", 1 + terms.calls)
    loaded = bool(lines) and lines[0].startswith(RETURNED)
    expected = 1 + terms.calls if loaded else 1
    values = [Value(line[1:]) if line.startswith(RETURNED) else None for line in lines[1:expected]]
    values += [None] * (terms.calls - len(values))

    failure: _Failure | None
    if exit.code == -signal.SIGXFSZ or max(len(reply), len(output)) > terms.output_bytes:
        failure = Ending.OUTPUT_LIMIT, f"printed, wrote or returned more than {terms.output_bytes} bytes"
    elif exit.limit_passed:
        ending, text = _LIMITS[exit.limit_passed]
        failure = ending, text.format(terms)
    elif exit.code == -signal.SIGSYS:
        failure = Ending.DENIED_CALL, "made a system call that the sandbox denies (network, processes, signals, files)"
    elif exit.code < 0:
        failure = Ending.CRASH, f"killed by signal {-exit.code} ({signal.strsignal(-exit.code)})"
    elif exit.code or len(lines) < expected:
        failure = Ending.CRASH, f"exited early with code {exit.code}"
    elif rest or len(lines) > expected:
        failure = _MALFORMED
    else:
        failure = next((_raised(line) for line in lines if not line.startswith(RETURNED)), None)
    ending, error = failure or (Ending.FINISHED, "")
    text = output[: terms.output_bytes].decode(errors="replace")
    return Result(ending, loaded, tuple(values), text, error, exit.cpu_seconds)


def _raised(line: bytes) -> _Failure:
    name, _, text = line[1:_ERROR_BYTES].decode(errors="replace").partition(":")
    return (Ending(name), text) if line.startswith(RAISED) and name in _RAISABLE else _MALFORMED
