"""The commands that need the sandbox and no model. Keywords beyond the named ones are the sandbox's settings."""

import os
from typing import Any

from sparring.config import StrPath, sandbox_settings
from sparring.sandbox import SandboxSettings
from sparring.workflows.python_judging import judge_samples


def judge_python(samples: StrPath, *, tasks: StrPath, **sandbox: Any) -> list[dict[str, Any]]:
    """A row for each solution in the file `samples`, in order."""
    return list(judge_samples(os.fspath(samples), os.fspath(tasks), sandbox_settings(SandboxSettings(), sandbox)))
