"""Success per task, and the share of episodes.jsonl that fits in the page."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from sparring.runs.logs import Row, rows_in
from sparring.runs.text import clipped, figures
from sparring.sequences import chunks, spread

Stage = tuple[str, Mapping[str, float]]  # its name, and the success rate by task id
STAGES, COLUMNS, TASKS = 30, 20, 1000


def read_episodes(log: Path, budget: int) -> tuple[dict[str, Any], list[Stage]]:
    """A sample within about `budget` bytes, and every validation's success by task."""
    # In two passes, as a long run's episodes would take a trainer's memory.
    stages: dict[str, dict[str, list[int]]] = {"eval": defaultdict(list), "train": defaultdict(list)}
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for row, offset in rows_in(log):
        if row["kind"] in stages and "task_id" in row:
            stages[row["kind"]][stage_of(row)].append(offset)
            if row["kind"] == "eval" and row.get("success") is not None:
                outcomes[stage_of(row)][str(row["task_id"])].append(row["success"])
    samples = {}
    for kind, share in (("eval", 0.7), ("train", 0.3)):
        logged = list(stages[kind].values())
        chosen = logged[:1] + spread(logged[1:], STAGES - 1)  # the first two may be the ends of a warm start
        kept = fitting([[card(row) for row, _ in rows_in(log, stage)] for stage in chosen], kind, budget * share)
        samples[kind] = {"kept": kept, "logged": sum(map(len, logged))}
    return samples, [(name, {task: fmean(won) for task, won in tasks.items()}) for name, tasks in outcomes.items()]


def stage_of(row: Row) -> str:
    return str(row.get("stage") or f"step {row['step']}")


def card(row: Row) -> Row:
    shown = {"skipped": row["skipped"]} if "skipped" in row else row.get("shown", {})
    numbers = {f"{seat} reward": reward for seat, reward in row.get("rewards", {}).items()} | row.get("metrics", {})
    return {
        "stage": stage_of(row),
        "task": str(row.get("task_id")),
        "lineup": row.get("lineup", ""),
        "success": None if row.get("success") is None else bool(row["success"]),
        "numbers": ", ".join(f"{name} {figures(value)}" for name, value in numbers.items()),
        "shown": [(label, clipped(str(text))) for label, text in shown.items()],
    }


def fitting(stages: Sequence[Sequence[Row]], kind: str, budget: float) -> list[Row]:
    """A validation task stays at every stage or at none, so that it can be followed. Steps keep equal numbers."""
    keyed = [(row["task"] if kind == "eval" else n, row) for stage in stages for n, row in enumerate(stage)]
    sizes: dict[str | int, int] = defaultdict(int)
    for key, row in keyed:
        sizes[key] += len(json.dumps(row).replace("<", "\\u003c"))
    kept = set()
    for key, size in sizes.items():
        if budget > 0:
            kept.add(key)
        budget -= size
    return [row for key, row in keyed if key in kept]


def success_table(stages: Sequence[Stage]) -> dict[str, Any]:
    """The most played tasks, each with its mean success in every stretch of the run."""
    parts = chunks(stages, COLUMNS)
    rates: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in parts])
    for column, part in enumerate(parts):
        for _, by_task in part:
            for task, rate in by_task.items():
                if 0 <= rate <= 1:  # not NaN
                    rates[task][column].append(rate)
    played = sorted(rates, key=lambda task: -sum(map(len, rates[task])))[:TASKS]
    return {
        "columns": [part[0][0] + (f" to {part[-1][0]}" if len(part) > 1 else "") for part in parts],
        "rows": [(task, [round(fmean(cell), 2) if cell else None for cell in rates[task]]) for task in played],
        "tasks": len(rates),
    }
