"""The commands that need the sandbox and no model. Keywords beyond the named ones are the sandbox's settings."""

import os
from typing import Any

from sparring.config import sandbox_settings
from sparring.judge.golf import CONTEST
from sparring.paths import StrPath, home_expanded
from sparring.runs.store import Store
from sparring.sandbox import SandboxSettings
from sparring.workflows.golf_judging import judge_solutions
from sparring.workflows.python_judging import judge_samples
from sparring.workflows.shrinking import shrink_solutions


def judge_python(samples: StrPath, *, tasks: StrPath, **sandbox: Any) -> list[dict[str, Any]]:
    """A row for each solution in the file `samples`, in order."""
    return list(judge_samples(os.fspath(samples), os.fspath(tasks), sandbox_settings(SandboxSettings(), sandbox)))


def judge_golf(
    solutions: StrPath,
    *,
    tasks: StrPath,
    best_known: StrPath | None = None,
    store: StrPath | None = None,
    **sandbox: Any,
) -> list[dict[str, Any]]:
    """A row for each program in a folder or zip. With a `store`, they are imported into it."""
    limits = sandbox_settings(CONTEST, sandbox)
    kept = Store(home_expanded(store)) if store else None
    return judge_solutions(solutions, os.fspath(tasks), best_known=best_known, store=kept, sandbox=limits)


def shrink(
    solutions: StrPath, *, tasks: StrPath, out: StrPath = "submission.zip", effort: int = 1, **sandbox: Any
) -> list[dict[str, Any]]:
    """Shortens the programs in a folder or zip, writes them to the zip `out`, and returns a row for each."""
    return shrink_solutions(solutions, os.fspath(tasks), out, effort=effort, sandbox=sandbox_settings(CONTEST, sandbox))
