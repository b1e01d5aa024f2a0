"""Run one program inside a confined child, and write down what its calls return.

Nothing here is a defence. The program shares this process and can rewrite all of it, which gains it nothing:
the most that it can do is to report values, as it could have by returning them.
"""

import os
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType

from sparring.sandbox.protocol import RAISED, RETURNED, Ending, Request
from sparring.sandbox.values import decode, encode

ERROR_CHARACTERS = 500

_OUT_OF_MEMORY = RAISED + f"{Ending.MEMORY}:MemoryError\n".encode()  # there may be no room to build it later


def run(request: Request, reply: int) -> None:
    random.seed(0)
    module = sys.modules[request.module] = ModuleType(request.module)
    namespace = vars(module)
    namespace["__input__"] = lambda index: decode(request.inputs[index])

    def load() -> None:
        exec(compile(request.source, "<program>", "exec"), namespace)
        exec(request.setup, namespace)

    if _report(load, reply):
        for call in request.calls:
            _report(partial(eval, call, namespace), reply)


def _report(step: Callable[[], object], reply: int) -> bool:
    """Write the outcome of `step` at once, so that it survives if a later one is killed. True if it returned."""
    try:
        line = RETURNED + encode(step()) + b"\n"
    except MemoryError:
        line = _OUT_OF_MEMORY
    except BaseException as error:
        line = RAISED + _describe(error) + b"\n"
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):  # the program may have closed it
            if stream:
                stream.flush()
    os.write(reply, line)
    return line.startswith(RETURNED)


def _describe(error: BaseException) -> bytes:
    if isinstance(error, SyntaxError) and error.filename in ("<program>", None):
        ending = Ending.SYNTAX_ERROR
    else:
        ending = Ending.DENIED_CALL if isinstance(error, PermissionError) else Ending.EXCEPTION
    text = type(error).__name__
    with suppress(Exception):  # its __str__ may be the program's
        text += f": {error}" if str(error) else ""
    return f"{ending}:{text[:ERROR_CHARACTERS]}".replace("\n", " ").encode(errors="replace")
