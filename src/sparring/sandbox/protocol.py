"""How the caller, a fork server and its child talk.

They share three in-memory files, so nobody ever waits on a pipe that a program controls:

- The job file holds a marshalled `Request`. The child overwrites its first byte with `CONFINED` and closes it.
- The reply file gets one line for loading the program and one for each call: `RETURNED` and an encoded value, or
  `RAISED`, an ending, a colon and the exception's text. The program can write here too, so nothing in it is trusted.
- The output file is the child's standard output and standard error.

The caller sends the server one byte per job over a socket, and gets an `EXIT` record back when the child has ended.
"""

import struct
from enum import StrEnum
from typing import NamedTuple

CONFINED = b"\0"
RETURNED = b"="
RAISED = b"!"
EXIT = struct.Struct("id")  # exit code (minus the signal, if one ended it), CPU seconds


class Ending(StrEnum):
    FINISHED = "finished"
    SYNTAX_ERROR = "syntax error"
    EXCEPTION = "exception"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    OUTPUT_LIMIT = "output limit"
    DENIED_CALL = "denied call"
    CRASH = "crash"


class Request(NamedTuple):
    source: str | bytes
    setup: str
    calls: tuple[str, ...]
    inputs: tuple[bytes, ...]
    module: str
    cpu_seconds: float
    wall_seconds: float
    memory_bytes: int
    output_bytes: int
