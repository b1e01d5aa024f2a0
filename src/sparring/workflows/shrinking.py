"""Shorten a folder or zip of golf solutions and write them as a submission, losing none on the way."""

from collections.abc import Sequence

from sparring.errors import require
from sparring.judge.golf import CONTEST, WRONG_SCORE, Entry, score_golf
from sparring.judge.shrink import shrink
from sparring.paths import StrPath, home_expanded
from sparring.sandbox import Sandbox, SandboxSettings
from sparring.tasks.grids import read_grid_tasks, readable_tasks
from sparring.tasks.submission import existing_submission, read_solutions, write_submission
from sparring.workflows.display import progress, say, show_table
from sparring.workflows.golf_judging import Row


def shrink_solutions(
    solutions: StrPath,
    tasks: str,
    out: StrPath,
    *,
    effort: int = 1,
    sandbox: SandboxSettings = CONTEST,
) -> list[Row]:
    """Write `out`, and return a row for each solution, in order of id.

    A program that is wrong or has no readable task is carried over unchanged. One that `out` already holds gives way
    only to a right program that is shorter, or that is right where it was wrong.
    """
    task_set = read_grid_tasks(tasks)
    sources = read_solutions(solutions, task_set, say)
    target = home_expanded(out)
    in_place = target.exists() and target.samefile(home_expanded(solutions))
    require(not in_place, f"{out} holds the originals; give --out another name")
    existing_submission(target, task_set)
    pairs = {task.id: task.pairs for task in readable_tasks(task_set, say, filter(task_set.__contains__, sources))}
    require(pairs, f"no solution in {solutions} is for a readable task of {tasks}")

    with Sandbox(sandbox) as pool, progress("shrinking", 0, len(pairs)) as advance:
        entries = [Entry(sources[name], pairs[name], sandbox.cpu_seconds) for name in pairs]
        shrunk = shrink(pool, entries, effort, lambda done: advance(done, {}))
        results = dict(zip(pairs, shrunk, strict=True))
        earlier = existing_submission(target, task_set)  # now, as another command may have written it meanwhile
        rivals = {
            name: Entry(earlier[name], pairs[name], sandbox.cpu_seconds)
            for name, (source, _) in results.items()
            if earlier.get(name, source) != source
        }
        for name, rival in zip(rivals, pool.map(score_golf, list(rivals.values())), strict=True):
            ours = results[name][1]
            if not ours.passed or (rival.passed and rival.bytes <= ours.bytes):
                results[name] = earlier[name], rival

    written = sources | earlier | {name: source for name, (source, _) in results.items()}
    write_submission(out, written)
    if kept := [name for name in earlier if written[name] == earlier[name]]:
        say(f"solutions kept from the existing {out}: {len(kept)}")
    rows = []
    for name, source in sources.items():
        verdict = results[name][1] if name in results else None
        rows.append(
            {
                "task_id": name,
                "passed": bool(verdict and verdict.passed),
                "status": verdict.status.value if verdict else "no task",
                "bytes_before": len(source),
                "bytes": len(written[name]),
                "score": verdict.score if verdict else WRONG_SCORE,
                "error": verdict.error if verdict else "its task is missing or broken",
            }
        )
    return rows


def show_savings(rows: Sequence[Row]) -> None:
    """Each task's bytes before and after, and the totals."""
    shown = ["status", "bytes_before", "bytes", "score", *(["error"] if any(row["error"] for row in rows) else [])]
    headings = [{"bytes_before": "before", "bytes": "after"}.get(name, name) for name in shown]
    show_table(["task", *headings], ([row["task_id"], *(row[name] for name in shown)] for row in rows))
    right = [row for row in rows if row["passed"]]
    before, after, score = (sum(row[name] for row in right) for name in ("bytes_before", "bytes", "score"))
    print(f"{len(right)} of {len(rows)} right: from {before:,} to {after:,} bytes, which score {score:,}")
    if others := [row["task_id"] for row in rows if not row["passed"]]:
        say(f"carried over unchanged, being wrong or without a task: {len(others)} ({', '.join(others)})")
