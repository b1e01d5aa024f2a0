"""`judge python`: a verdict for each solution in a file of samples."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from sparring.judge.python import Judge, Status, Submission
from sparring.paths import home_expanded
from sparring.sandbox import Sandbox, SandboxSettings
from sparring.tasks.python import read_suites
from sparring.tasks.rows import read_rows
from sparring.workflows.display import plain


def judge_samples(samples: str, tasks: str, settings: SandboxSettings) -> Iterator[dict[str, Any]]:
    """Rows in input order, each as soon as it is known. Both files are checked before anything runs."""
    rows = read_rows(home_expanded(samples))
    solutions = [(row.task_id(), row.program("solution")) for row in rows]
    suites = read_suites(tasks, {task_id for task_id, _ in solutions})
    for row, (task_id, _) in zip(rows, solutions, strict=True):
        if task_id not in suites:
            raise row.error(f"there is no task {task_id:.100} in {tasks}")
    with Sandbox(settings) as sandbox:
        verdicts = Judge(sandbox).stream([Submission(code, suites[task_id]) for task_id, code in solutions])
        for row, verdict in zip(rows, verdicts, strict=True):
            yield {"task_id": row.fields["task_id"], "passed": verdict.passed, **vars(verdict)} | {
                "status": verdict.status.value,
                "tests": list(verdict.tests),
                "cpu_seconds": round(verdict.cpu_seconds, 4),
            }


def show_verdicts(rows: Iterable[dict[str, Any]]) -> None:
    """A line for each solution, then the totals."""
    statuses: Counter[str] = Counter()
    for row in rows:
        statuses[row["status"]] += 1
        line = f"{row['task_id']:<10} {row['status']:<13} {sum(row['tests'])}/{len(row['tests'])}  {row['error']:.200}"
        print(plain(" ".join(line.splitlines()).rstrip()))
    total, passed = statuses.total(), statuses.pop(Status.PASSED, 0)
    failures = "".join(f", {count} {status}" for status, count in statuses.most_common())
    print(f"{passed} of {total} passed ({passed / total:.1%}){failures}")
