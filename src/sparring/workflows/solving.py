"""`solve`: sample programs for each task, judge and shrink them, and submit the best that the store holds."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import batched
from pathlib import Path

from sparring.errors import require
from sparring.judge.golf import CONTEST, Entry, contest_score, score_golf
from sparring.judge.python import Judge
from sparring.judge.shrink import shrink
from sparring.rollout.driver import Driver
from sparring.rollout.players import Player
from sparring.runs.store import Solution, Store
from sparring.sandbox import Plan, Sandbox
from sparring.tasks.grids import GridTask, readable_tasks
from sparring.tasks.submission import existing_submission, write_submission
from sparring.workflows.display import progress, say, show_table
from sparring.workflows.golf_judging import Row, imported
from sparring.workflows.settings import Experiment

BATCH_EPISODES = 64
SHRUNK_PER_TASK = 3  # the shortest program does not always shrink best
SHRINK = "shrink"


@dataclass(frozen=True)
class Solver:
    experiment: Experiment
    store: Store
    player: Callable[[], Player]
    """Called only once there is something to sample."""
    identity: str
    """Of the model, and how it samples."""

    def solve(self, task_set: Mapping[str, GridTask], samples: int, limit: int | None, out: Path) -> list[Row]:
        """Writes `out` even when interrupted, and loses nothing that it holds."""
        tasks = list(readable_tasks(task_set, say))
        require(tasks, f"{self.experiment.settings.tasks} holds no readable task")
        own = self.experiment.settings.sandbox
        with Sandbox(replace(CONTEST, workers=own.workers, python=own.python)) as contest:
            self._import(contest, tasks, existing_submission(out, task_set))
            try:
                self._sample(sorted(tasks, key=lambda task: task.difficulty)[:limit], samples)
                self._shrink(contest, tasks)
            finally:
                earlier = existing_submission(out, task_set)  # another command may have written it meanwhile
                self._import(contest, tasks, earlier)
                best = {task.id: s for task, s in zip(tasks, contest.map(self._best, tasks), strict=True) if s}
                write_submission(out, earlier | {task_id: solution.source for task_id, solution in best.items()})
                carried = len(earlier.keys() - best.keys())
                rest = f", and {carried} of its own that are wrong or for other tasks" if carried else ""
                say(f"Wrote {out} with {len(best)} right solutions{rest}.")
        return [_row(task.id, best.get(task.id)) for task in tasks]

    def _best(self, task: GridTask) -> Plan[Solution | None]:
        """The store does not record which Python judged a program, so one that was asked for has the last word."""
        for solution in self.store.right(task.digest):
            if not self.experiment.settings.sandbox.python:
                return solution
            if (yield from score_golf(Entry(solution.source, task.pairs))).passed:
                return solution
        return None

    def _import(self, sandbox: Sandbox, tasks: Sequence[GridTask], sources: Mapping[str, bytes]) -> None:
        new = {
            task: sources[task.id]
            for task in tasks
            if task.id in sources and sources[task.id] not in (known.source for known in self.store.ranked(task.digest))
        }
        if new:
            say(f"Judging {len(new)} programs that the zip holds and the store does not.")
            verdicts = sandbox.map(score_golf, [Entry(source, task.pairs) for task, source in new.items()])
            self.store.add(map(imported, new, new.values(), verdicts))

    def _sample(self, tasks: Sequence[GridTask], samples: int) -> None:
        """Brings every task up to `samples` attempts, counting those that earlier commands made in the same way."""
        settings, game = self.experiment.settings, self.experiment.game
        limits = replace(settings.sandbox, workers=None)
        sampler = hashlib.sha256(repr((self.identity, game, limits, settings.seed)).encode()).hexdigest()
        made = self.store.attempts(sampler)
        if earlier := sum(made.get(task.digest, 0) for task in tasks):
            say(f"{earlier:,} attempts were made before in the same way, and count toward --samples.")
        batches = _batches(tasks, made, samples)
        player = cache(self.player)
        skipped: dict[str, str] = {}
        solved: set[str] = set()
        with Sandbox(settings.sandbox) as sandbox, progress("batch", 0, len(batches)) as advance:
            for number, (batch, attempts) in enumerate(batches, 1):
                driver = Driver(game, dict.fromkeys(self.experiment.seats, player()), Judge(sandbox))
                best = self.experiment.best_texts(self.store, batch)
                seed = f"{settings.seed}/solve/{attempts.start}"
                rollout = driver.play(batch, len(attempts), seed, learning=False, best=best)
                self.store.add(found := rollout.solutions("solve"))
                self.store.count_attempts(sampler, [task.digest for task in batch], attempts.stop)
                skipped |= {task_id: why for (task_id, _), why in rollout.skipped.items()}
                solved |= {solution.task_id for solution in found}
                advance(number, {"tasks_solved": len(solved)})
        if skipped:
            task_id, why = next(iter(skipped.items()))
            say(f"Skipped {len(skipped)} tasks. In {task_id}, {why}.")

    def _shrink(self, sandbox: Sandbox, tasks: Sequence[GridTask]) -> None:
        pending = [
            (task, solution)
            for task in tasks
            for solution in [s for s in self.store.right(task.digest) if s.origin != SHRINK][:SHRUNK_PER_TASK]
            if not solution.shrunk
        ]
        size = 16 * sandbox.workers
        with progress("shrinking", 0, len(pending)) as advance:
            for start in range(0, len(pending), size):
                batch = pending[start : start + size]
                results = shrink(sandbox, [Entry(solution.source, task.pairs) for task, solution in batch])
                done = [replace(solution, shrunk=True) for _, solution in batch]
                shorter = zip(done, results, strict=True)
                self.store.add(done + [replace(s, source=new, origin=SHRINK) for s, (new, v) in shorter if v.passed])
                advance(start + len(batch), {})


def _batches(tasks: Sequence[GridTask], made: dict[str, int], samples: int) -> list[tuple[list[GridTask], range]]:
    """Tasks with the numbers of their next attempts. Every task has a round before any has another."""
    rounds: dict[range, list[GridTask]] = {}
    for task in tasks:
        for start in range(made.get(task.digest, 0), samples, BATCH_EPISODES):
            rounds.setdefault(range(start, min(start + BATCH_EPISODES, samples)), []).append(task)
    return [
        (list(batch), attempts)
        for attempts, waiting in sorted(rounds.items(), key=lambda item: item[0].start)
        for batch in batched(waiting, BATCH_EPISODES // len(attempts))
    ]


def _row(task_id: str, best: Solution | None) -> Row:
    if not best:
        return {"task_id": task_id, "passed": False, "bytes": None, "score": 0, "origin": None}
    size = len(best.source)
    return {"task_id": task_id, "passed": True, "bytes": size, "score": contest_score(size), "origin": best.origin}


def show_submission(rows: Sequence[Row]) -> None:
    """The solved tasks, and the score."""
    right, columns = [row for row in rows if row["passed"]], ["task_id", "bytes", "score", "origin"]
    if right:
        show_table(["task", *columns[1:]], ([row[name] for name in columns] for row in right))
    size, score = (sum(row[name] for row in right) for name in ("bytes", "score"))
    print(f"{len(right)} of {len(rows)} tasks solved in {size:,} bytes; score {score:,}")
