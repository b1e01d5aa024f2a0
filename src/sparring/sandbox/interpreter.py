"""Finds the Python that runs programs."""

import json
import os
import subprocess
import sys

from sparring.errors import UsageError, require

CONTEST_PYTHON = 3, 11
"""The oldest that may run programs. The modules that run in the sandbox keep to its syntax."""

_QUESTION = "import json, sys; print(json.dumps([sys.executable, sys.version_info[:2]]))"


def executable(command: str | None) -> str:
    """A command may be a script that chooses a Python by the environment, which a fork server does not get."""
    if command is None:
        return sys.executable
    try:
        words = [os.path.expanduser(command), "-I", "-c", _QUESTION]  # noqa: PTH111 (a Path would drop a leading ./)
        answer = subprocess.check_output(words, stdin=subprocess.DEVNULL, timeout=30)
        path, version = json.loads(answer)
    except (OSError, ValueError, subprocess.SubprocessError):
        raise UsageError(f"sandbox.python must be a command that starts Python, and {command!r} is not") from None
    complaint = "sandbox.python must be Python {}.{} or later, not {}.{}".format(*CONTEST_PYTHON, *version)
    require(tuple(version) >= CONTEST_PYTHON, complaint)
    return str(path)
