"""The files that `eval --out` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparring.games.golf import Golf
from sparring.rollout.driver import Rollout
from sparring.rollout.game import Game
from sparring.runs.folder import EPISODES
from sparring.runs.logs import append_rows
from sparring.tasks.submission import write_submission
from sparring.workflows import display
from sparring.workflows.scores import Scores, measures


def write_results(
    out: Path,
    game: Game[Any],
    rows: Sequence[Mapping[str, Any]],
    rollouts: Mapping[str, Rollout],
    scores: Mapping[str, Scores],
) -> None:
    append_rows(out / "summary.jsonl", rows)
    for stage, tasks in scores.items():
        append_rows(out / "tasks.jsonl", ({"stage": stage, "task_id": task, **row} for task, row in tasks.items()))
    for stage, rollout in rollouts.items():
        append_rows(out / EPISODES, ({"stage": stage, **row} for row in rollout.records()))

    written = [(e, code) for e in rollout.episodes if (code := e.outcome.program) is not None]  # of the last stage
    if written and isinstance(game, Golf):  # its judge takes one program for each task, so the best comes last
        written.sort(key=lambda pair: measures(pair[0])["reward"])
        write_submission(out / "submission.zip", {e.task.id: code.encode() for e, code in written})
    elif written:
        append_rows(out / "samples.jsonl", ({"task_id": e.task.id, "solution": code} for e, code in written))
    display.say(f"The results are in {out}")
