"""What a script prints, provided that this follows from its text alone: not from a clock, an address or chance."""

import re
from dataclasses import dataclass
from importlib import resources

from sparring.sandbox import Ending, Job, Plan, Value

_DRIVER = (resources.files("sparring.judge") / "printout_driver.py").read_bytes()
# Through these a script could reach what it was not given. Defining a special method is harmless.
_INTERNALS = re.compile(r"(?<!def )\b__(?!(?:name|main|init|slots|future)__)\w+__\b|\b(?:gi|cr|ag|tb)_frame\b")


@dataclass(frozen=True)
class Script:
    code: str
    """As `ast.unparse` writes it, so that a name has only one spelling."""
    modules: tuple[str, ...]
    """What it may import."""
    interpreters: int
    """How many separately started interpreters must agree."""


@dataclass(frozen=True)
class Printout:
    text: str = ""
    fault: str = ""
    """Why it has none."""


def printout(script: Script) -> Plan[Printout]:
    if found := _INTERNALS.search(script.code):
        return Printout(fault=f"it uses {found[0]}")
    inputs = Value.of(script.code), Value.of(script.modules)
    outputs = set()
    for interpreter in range(script.interpreters):
        result = yield Job(_DRIVER, "run(__input__(0), __input__(1))", inputs=inputs, interpreter=interpreter)
        if result.ending is not Ending.FINISHED:
            return Printout(fault=result.error.removeprefix("PermissionError: "))
        outputs.add(result.output)
        if len(outputs) > 1:
            return Printout(fault="its output differs between interpreters")
    return Printout(visible(outputs.pop()))


def visible(output: str) -> str:
    """Without white space at its ends and those of its lines, which a reader cannot see."""
    return "\n".join(line.rstrip() for line in output.split("\n")).strip()
