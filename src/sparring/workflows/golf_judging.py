"""Score a folder or zip of golf solutions as the contest would, and describe a set of grid tasks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

from rich.progress import track

from sparring.errors import UsageError, listing, require
from sparring.judge.golf import CONTEST, Entry, GolfVerdict, score_golf
from sparring.paths import StrPath
from sparring.runs.store import Solution, Store
from sparring.sandbox import Plan, Sandbox, SandboxSettings
from sparring.tasks.best_known import read_best_known
from sparring.tasks.grids import GridTask, read_grid_tasks, readable_tasks
from sparring.tasks.submission import read_solutions
from sparring.workflows.display import cell, console, label, say, show_table

Row = dict[str, Any]


def judge_solutions(
    solutions: StrPath,
    tasks: str,
    *,
    best_known: StrPath | None = None,
    store: Store | None = None,
    sandbox: SandboxSettings = CONTEST,
) -> list[Row]:
    """A row for each solution, in order of id. One whose task is missing or broken is named and left out."""
    task_set = read_grid_tasks(tasks)
    sources = read_solutions(solutions, task_set, say)
    best = None if best_known is None else read_best_known(best_known)
    ids = [task_id for task_id in sources if task_id in task_set]
    require(ids, f"no solution in {solutions} is for a task of {tasks}, whose ids look like {next(iter(task_set))}")
    _mention(f"solutions skipped because {tasks} lacks their task", [i for i in sources if i not in task_set])
    if best is not None:
        _mention(f"tasks that {best_known} does not list", [i for i in ids if i not in best])

    if store:
        store.create()

    def judge(task_id: str) -> Plan[GolfVerdict | None]:
        """A task is read only now, while other programs are running."""
        try:
            pairs = task_set[task_id].pairs
        except UsageError:  # named below
            return None
        return (yield from score_golf(Entry(sources[task_id], pairs, sandbox.cpu_seconds)))

    with Sandbox(sandbox) as pool:
        outcomes = track(
            pool.map(judge, ids), "judging", len(ids), console=console, transient=True, disable=not console.is_terminal
        )
        verdicts = dict(zip(ids, outcomes, strict=True))
    judged = [task.id for task in readable_tasks(task_set, say, ids)]
    require(judged, f"{tasks}: no solution's task could be read")
    results = {task_id: verdict for task_id in judged if (verdict := verdicts[task_id])}
    if store:
        store.add(imported(task_set[task_id], sources[task_id], verdict) for task_id, verdict in results.items())
    return [_row(task_id, verdict, best) for task_id, verdict in results.items()]


def imported(task: GridTask, source: bytes, verdict: GolfVerdict) -> Solution:
    """A program that fails after its last pair, as by passing a limit, must not rank as right."""
    pairs = len(verdict.right)
    right = pairs if verdict.passed else min(sum(verdict.right), pairs - 0.5)
    return Solution(task.digest, task.id, source, right / pairs, origin="import")


def _mention(what: str, ids: Sequence[str]) -> None:
    if ids:
        say(f"{what}: {listing(ids)}")


def _row(task_id: str, verdict: GolfVerdict, best: Mapping[str, int] | None) -> Row:
    row = {
        "task_id": task_id,
        "passed": verdict.passed,
        "status": verdict.status.value,
        "bytes": verdict.bytes,
        "score": verdict.score,
        "error": verdict.error,
        "cpu_seconds": round(verdict.cpu_seconds, 4),
    }
    if best is not None:
        known = best.get(task_id)
        row |= {"best_known": known, "gap": verdict.bytes - known if known and verdict.passed else None}
    return row


def show_scores(rows: Sequence[Row]) -> None:
    """Each task's bytes and score, and the total."""
    shown = ["status", "bytes", "score"]
    shown += ["best_known", "gap"] if any("gap" in row for row in rows) else []
    shown += ["error"] if any(row["error"] for row in rows) else []
    show_table(["task", *map(label, shown)], ([row["task_id"], *(row[name] for name in shown)] for row in rows))
    right = [row for row in rows if row["passed"]]
    total = cell(float(sum(row["score"] for row in rows)))
    print(f"{len(right)} of {len(rows)} right in {sum(row['bytes'] for row in right):,} bytes; total score {total}")
    if gaps := [row["gap"] for row in right if row.get("gap") is not None]:
        print(f"gap to the best known: {sum(gaps):+,} bytes on {len(gaps)} of the right ones")


def describe_tasks(tasks: str) -> list[Row]:
    """A row of statistics for each readable task, in order of id."""
    rows = [
        {"task_id": task.id, "category": task.category, "difficulty": task.difficulty, **asdict(task.statistics)}
        for task in readable_tasks(read_grid_tasks(tasks), say)
    ]
    require(rows, f"{tasks} holds no readable task")
    return rows


def show_tasks(rows: Sequence[Row]) -> None:
    """The rows of `describe_tasks`, and their summary."""
    families = Counter(row["category"] for row in rows if row["category"])
    show_table(
        ["task", *(["category"] if families else []), "difficulty", "examples", "pairs", "largest", "colours"],
        (
            [
                row["task_id"],
                *([row["category"]] if families else []),
                f"{row['difficulty']:.2f}",
                row["examples"],
                row["pairs"],
                f"{row['max_height']}x{row['max_width']}",
                row["colours"],
            ]
            for row in rows
        ),
    )
    pairs, examples, same_shape = (sum(row[name] for row in rows) for name in ("pairs", "examples", "same_shape"))
    print(f"tasks: {len(rows):,}, of which {same_shape:,} keep the input's shape")
    print(f"pairs: {pairs:,}, of which {examples:,} are examples")
    levels = [row["difficulty"] for row in rows]
    print(f"difficulty: {min(levels):.2f} to {max(levels):.2f}, median {median(levels):.2f}")
    if families:
        print("categories: " + ", ".join(f"{name} {count}" for name, count in families.most_common()))
