"""Turn what a child left behind into a `Result`, believing the kernel before anything that the child wrote."""

import signal

from sparring.sandbox.jobs import Result
from sparring.sandbox.protocol import RAISED, RETURNED, Ending, Request
from sparring.sandbox.values import Value

_Failure = tuple[Ending, str]

_RAISABLE = (Ending.SYNTAX_ERROR, Ending.EXCEPTION, Ending.MEMORY, Ending.DENIED_CALL)
_MALFORMED = Ending.CRASH, "the program wrote to the sandbox's reply"
_ERROR_BYTES = 2048


def read_result(request: Request, exit_code: int, cpu_seconds: float, reply: bytes, output: bytes) -> Result:
    *lines, rest = reply.split(b"\n", 1 + len(request.calls))
    loaded = bool(lines) and lines[0].startswith(RETURNED)
    expected = 1 + len(request.calls) if loaded else 1
    values = [Value(line[1:]) if line.startswith(RETURNED) else None for line in lines[1:expected]]
    values += [None] * (len(request.calls) - len(values))

    failure: _Failure | None
    if exit_code == -signal.SIGXFSZ or max(len(reply), len(output)) > request.output_bytes:
        failure = Ending.OUTPUT_LIMIT, f"printed or returned more than {request.output_bytes} bytes"
    elif exit_code < 0:
        failure = _killed(request, -exit_code, cpu_seconds)
    elif exit_code or len(lines) < expected:
        failure = Ending.CRASH, f"exited early with code {exit_code}"
    elif rest or len(lines) > expected:
        failure = _MALFORMED
    else:
        failure = next((_raised(line) for line in lines if not line.startswith(RETURNED)), None)
    ending, error = failure or (Ending.FINISHED, "")
    text = output[: request.output_bytes].decode(errors="replace")
    return Result(ending, loaded, tuple(values), text, error, cpu_seconds)


def ran_out_of_cpu(request: Request, cpu_seconds: float) -> bool:
    return cpu_seconds >= 0.9 * request.cpu_seconds - 0.01  # some kernels count in ticks


def _killed(request: Request, number: int, cpu_seconds: float) -> _Failure:
    if number == signal.SIGSYS:
        return Ending.DENIED_CALL, "made a system call that the sandbox denies (network, processes, signals, files)"
    if number != signal.SIGKILL:
        return Ending.CRASH, f"killed by signal {number} ({signal.strsignal(number)})"
    if ran_out_of_cpu(request, cpu_seconds):
        return Ending.TIMEOUT, f"used more than {request.cpu_seconds:.3g} s of CPU time"
    return Ending.TIMEOUT, f"still waiting after {request.wall_seconds:.3g} s"


def _raised(line: bytes) -> _Failure:
    name, _, text = line[1:_ERROR_BYTES].decode(errors="replace").partition(":")
    return (Ending(name), text) if line.startswith(RAISED) and name in _RAISABLE else _MALFORMED
