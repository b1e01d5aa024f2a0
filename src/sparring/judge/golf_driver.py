"""The part of the golf judge that runs inside the sandbox: it imports a program and spells out what `p` returns.

It never sees an expected grid, so a program that rewrites it can only report grids that it could have returned.
It is sent as code, and so imports nothing of Sparring.
"""

import io
import json
import marshal
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from types import ModuleType

MODULE = "task_with_imports"
"""The `__name__` that the contest's verifier gives a program."""

VERIFIER_DEPTH = 3
"""The frames that the verifier has used up when it calls `p`."""

NO_GRID = "?"

_ROW_END = b"\xff"
_TO_CELLS = bytes.maketrans(b"0123456789\n", bytes(range(10)) + _ROW_END)
_TO_TEXT = b"0123456789" + NO_GRID.encode() * 245 + b"\n"
_DIGITS = {value: str(value) for value in range(10)}  # True and 3.0 find their keys too
_PLAIN = {list, tuple}


class _Discard(io.RawIOBase):
    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        return len(data)


class Driver:
    def __init__(self, source: bytes, inputs: str) -> None:
        self._inputs = iter(inputs.encode().translate(_TO_CELLS).split(b" "))
        self._error: BaseException | None = None
        # The contest has no limit on printing.
        sys.stdout = sys.stderr = io.TextIOWrapper(io.BufferedWriter(_Discard()), "utf-8", "backslashreplace")
        # `answer` runs one frame less deep than this. Python 3.11 counts the `eval` that calls it as a frame.
        depth = _depth() - (sys.version_info >= (3, 12))
        sys.setrecursionlimit(sys.getrecursionlimit() + depth - VERIFIER_DEPTH)
        module = sys.modules[MODULE] = ModuleType(MODULE)
        exec(compile(source, "<program>", "exec", dont_inherit=True), vars(module))
        if not callable(getattr(module, "p", None)):
            raise NameError("the program defines no function p")
        self._p: Callable[[object], object] = module.p

    def answer(self, count: int) -> str:
        """What `p` makes of the next `count` inputs, with spaces between."""
        answers = []
        for cells in islice(self._inputs, count):
            try:
                answers.append(_spell(self._p([*map(list, cells.split(_ROW_END))])))
            except BaseException as error:  # as in the contest, even `exit()` costs only this pair
                answers.append(NO_GRID)
                if self._error is None:
                    self._error = error.with_traceback(None)  # the frames may hold most of the memory
        return " ".join(answers)

    def finish(self) -> None:
        """Raise the first exception that `p` raised, for the sandbox to name."""
        if self._error is not None:
            raise self._error


def _depth() -> int:
    """How many frames the caller has on the stack."""
    depth, frame = 1, sys._getframe(1)
    while frame.f_back:
        depth, frame = depth + 1, frame.f_back
    return depth


def _spell(result: object) -> str:
    """The text of the grid that the verifier would take `result` for."""
    if (type(result) is list or type(result) is tuple) and {*map(type, result)} <= _PLAIN:
        with suppress(TypeError, ValueError):
            cells = _ROW_END.join(map(bytearray, result))
            marshal.dumps(result, 2)  # `bytearray` takes any object with __index__; like JSON, this does not
            if cells.count(_ROW_END) == len(result) - 1:
                return cells.translate(_TO_TEXT).decode()
    return _spell_through_json(result)


def _spell_through_json(result: object) -> str:
    """The rule itself, for the results that are not plain integers in lists and tuples."""
    with suppress(TypeError, ValueError, KeyError, RecursionError):
        text = json.dumps(result)
        rows = json.loads(text)
        if "-" not in text and type(rows) is list and {*map(type, rows)} == {list}:  # the sign of -0.0 is refused too
            return "\n".join(["".join([_DIGITS[cell] for cell in row]) for row in rows])
    return NO_GRID
