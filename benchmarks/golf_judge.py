"""Time the golf judge against a plain loop that follows the steps of the contest's verifier, loading included.

    python benchmarks/golf_judge.py google-code-golf-2025.zip [--json]

The plain loop has no sandbox, so it runs only the program below.
"""

import argparse
import copy
import json
import os
import re
import tempfile
import time
import zipfile
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from sparring.judge.golf import CONTEST
from sparring.tasks.submission import write_submission
from sparring.workflows.golf_judging import judge_solutions

PROGRAM = b"p=lambda g:[r[::-1]for r in g]"
"""Quick, so that the time is the judge's. Both sides run it on every pair, though it solves next to no task."""

NOT_A_GRID = re.compile(r"[^0-9,.\[\]\s]")


def plain_loop(tasks: Path) -> dict[str, bool]:
    passed = {}
    with zipfile.ZipFile(tasks) as archive:
        for name in task_files(archive):
            task = json.loads(archive.read(name))
            module = ModuleType("program")
            exec(PROGRAM, vars(module))
            right = [is_right(module.p, pair) for section in ("train", "test", "arc-gen") for pair in task[section]]
            passed[Path(name).stem] = all(right)
    return passed


def is_right(program, pair) -> bool:
    fresh = copy.deepcopy(pair)
    text = json.dumps(program(fresh["input"])).replace("true", "1").replace("false", "0")
    return not NOT_A_GRID.search(text) and np.array_equal(np.array(json.loads(text)), np.array(fresh["output"]))


def task_files(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if re.fullmatch(r"task\d{3}\.json", Path(name).name)]


def measure(tasks: Path) -> list[dict]:
    """A row for one worker and, on a machine with more cores, one for all of them."""
    started = time.perf_counter()
    expected = plain_loop(tasks)
    peer_seconds = time.perf_counter() - started
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        submission = Path(folder, "submission.zip")
        write_submission(submission, dict.fromkeys(expected, PROGRAM))
        for workers in sorted({1, len(os.sched_getaffinity(0))}):
            started = time.perf_counter()
            judged = judge_solutions(submission, str(tasks), sandbox=replace(CONTEST, workers=workers))
            seconds = time.perf_counter() - started
            if {row["task_id"]: row["passed"] for row in judged} != expected:
                raise SystemExit("the judge and the plain loop disagree")
            workload = f"{len(judged)} tasks, workers: {workers}"
            rows.append(
                {
                    "workload": workload,
                    "seconds": seconds,
                    "peer_seconds": peer_seconds,
                    "ratio": peer_seconds / seconds,
                }
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path, metavar="ZIP", help="the contest's zip")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    options = parser.parse_args()
    rows = measure(options.tasks)
    if options.json:
        print(*map(json.dumps, rows), sep="\n")
        return
    print(f"{'workload':<26}{'seconds':>9}{'plain loop':>12}{'ratio':>8}")
    for row in rows:
        print("{workload:<26}{seconds:>9.2f}{peer_seconds:>12.2f}{ratio:>7.1f}x".format(**row))


if __name__ == "__main__":
    main()
