"""What the commands do, as Python functions. Everything that can be checked without torch is checked first."""

__lazy_modules__ = [
    f"sparring.api.{part}"
    for part in (
        "evaluation",
        "exporting",
        "fetching",
        "judging",
        "opening",
        "serving",
        "solving",
        "studies",
        "training",
    )
]

from sparring.api.evaluation import evaluate
from sparring.api.exporting import export
from sparring.api.fetching import fetch
from sparring.api.judging import judge_golf, judge_python, shrink
from sparring.api.opening import prepare_torch
from sparring.api.serving import serve
from sparring.api.solving import solve
from sparring.api.studies import report, sweep
from sparring.api.training import resume, train

__all__ = [
    "evaluate",
    "export",
    "fetch",
    "judge_golf",
    "judge_python",
    "prepare_torch",
    "report",
    "resume",
    "serve",
    "shrink",
    "solve",
    "sweep",
    "train",
]
