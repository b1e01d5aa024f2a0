"""Run one program inside a confined child, and write down what its calls return.

Nothing here is a defence. The program shares this process and can rewrite all of it, which gains it nothing:
the most that it can do is to report values, as it could have by returning them.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from sparring.sandbox.protocol import RAISED, RETURNED, Ending, Request
from sparring.sandbox.values import decode, encode

ERROR_CHARACTERS = 500

_OUT_OF_MEMORY = RAISED + f"{Ending.MEMORY}:MemoryError\n".encode()  # there may be no room to build it later
_FLUSHES = sys.stdout.flush, sys.stderr.flush


def run(request: Request, reply: int) -> None:
    source, setup, calls, inputs, name = request
    module = sys.modules[name] = ModuleType(name)
    namespace = module.__dict__
    namespace["__input__"] = lambda index: decode(inputs[index])

    def load(source: str | bytes, namespace: dict[str, Any]) -> None:
        exec(compile(source, "<program>", "exec"), namespace)
        exec(setup, namespace)

    if _report(load, source, namespace, reply):
        for call in calls:
            _report(eval, call, namespace, reply)


def rehearse() -> None:
    """Fill the interpreter's caches in the server, so that no child has to."""
    source = "def f(items):\n for item in items: pass\n return [1, 'a', (2.0,)]"
    for _ in range(20):
        run((source, "g = f", ("g([1])", "g(())"), (), "program"), sys.stdin.fileno())  # which is /dev/null
    del sys.modules["program"]


def _report(step: Callable[[Any, dict[str, Any]], object], code: object, namespace: dict[str, Any], reply: int) -> bool:
    """Write the outcome of `step` at once, so that it survives if a later one is killed. True if it returned."""
    try:
        line, returned = RETURNED + encode(step(code, namespace)) + b"\n", True
    except MemoryError:
        line, returned = _OUT_OF_MEMORY, False
    except BaseException as error:
        line, returned = RAISED + _describe(error) + b"\n", False
    for flush in _FLUSHES:
        try:  # noqa: SIM105
            flush()
        except (OSError, ValueError):  # the program may have closed the stream
            pass
    os.write(reply, line)
    return returned


def _describe(error: BaseException) -> bytes:
    if isinstance(error, SyntaxError) and error.filename in ("<program>", None):
        ending = Ending.SYNTAX_ERROR
    else:
        ending = Ending.DENIED_CALL if isinstance(error, PermissionError) else Ending.EXCEPTION
    text = type(error).__name__
    with suppress(Exception):  # its __str__ may be the program's
        text += f": {error}" if str(error) else ""
    return f"{ending}:{text[:ERROR_CHARACTERS]}".replace("\n", " ").encode(errors="replace")
