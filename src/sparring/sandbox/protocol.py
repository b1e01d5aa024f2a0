"""How the caller, a fork server and its child talk.

They share three unnamed files, so nobody ever waits on a pipe that a program controls:

- The job file holds `UNCONFINED` and a marshalled `Request`. The child writes `CONFINED` over the former once it is.
- The reply file gets one line for loading the program and one for each call: `RETURNED` and an encoded value, or
  `RAISED`, an ending, a colon and the exception's text. The program can write here too, so nothing in it is trusted.
- The output file is the child's standard output and standard error.

For each job the caller sends the server an `ORDER` over a socket, and gets an `EXIT` back when the child has ended.
"""

import struct
from enum import StrEnum

UNCONFINED, CONFINED = b"?", b"y"
RETURNED = b"="
RAISED = b"!"
ORDER = struct.Struct("dd")  # the limits on CPU seconds and wall-clock seconds
EXIT = struct.Struct("idi")  # exit code (minus the signal, if one ended it), CPU seconds, the limit that was passed
WITHIN_LIMITS, CPU_TIME, WALL_TIME, RESIDENT_MEMORY, SCRATCH = range(5)

MAX_SCRATCH_FILES = 64

Request = tuple[str | bytes, str, tuple[str, ...], tuple[bytes, ...], str]  # source, setup, calls, inputs, module


class Ending(StrEnum):
    FINISHED = "finished"
    SYNTAX_ERROR = "syntax error"
    EXCEPTION = "exception"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    OUTPUT_LIMIT = "output limit"
    DENIED_CALL = "denied call"
    CRASH = "crash"
