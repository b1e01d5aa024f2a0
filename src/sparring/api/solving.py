"""Solving golf tasks with a model, a trained run or a server."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparring.api.training import configure, prepare_torch, reopen
from sparring.config import Configuration
from sparring.errors import require
from sparring.games.golf import Golf
from sparring.paths import StrPath, home_expanded
from sparring.rollout.players import Player, Seat
from sparring.rollout.server import ServerPlayer
from sparring.runs.folder import RunFolder
from sparring.runs.store import FILE, Store
from sparring.tasks.grids import read_grid_tasks, readable_tasks
from sparring.tasks.submission import existing_submission
from sparring.workflows.display import say
from sparring.workflows.settings import Experiment
from sparring.workflows.solving import Solver


def solve(
    source: StrPath,
    *,
    out: StrPath = "submission.zip",
    samples: int = 8,
    temperature: float = 0.8,
    top_p: float = 1.0,
    limit: int | None = None,
    server: str | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    flags: Sequence[str] = (),
    **settings: Any,
) -> list[dict[str, Any]]:
    """Writes the best solution of each task to the zip `out`, and returns a row for each task.

    `source` is "golf", for an untrained `model` or one on a `server`, or a run folder. Settings are as for `train`.
    """
    require(samples >= 0, "samples must not be negative")
    require(limit is None or limit > 0, "limit must be positive")
    run = None if source == "golf" else RunFolder(home_expanded(source))
    require(not (run and server), "a server takes the place of a trained run; write `solve golf --server URL`")
    experiment = configure(reopen(run) if run else Configuration("golf"), preset, config, settings, flags)
    require(isinstance(experiment.game, Golf), f"{source} is a run of {experiment.name}, and solve needs one of golf")
    seat = Seat("frozen", None, experiment.seats["golfer"].max_tokens, temperature, top_p=top_p)
    experiment = replace(experiment, seats={"golfer": Seat(max_tokens=seat.max_tokens)})

    task_set = read_grid_tasks(experiment.settings.tasks)
    earlier = existing_submission(target := home_expanded(out), task_set)
    tasks = list(readable_tasks(task_set, say))
    require(tasks, f"{experiment.settings.tasks} holds no readable task")
    identity, player = _player(experiment, seat, run, server)
    store = Store(Path(experiment.settings.store or (run.path if run else target.parent) / FILE))
    store.create()
    solver = Solver(experiment, store, player, f"{identity} {seat}")
    return solver.solve(tasks, samples if temperature else min(samples, 1), limit, target, earlier)


def _player(
    experiment: Experiment, seat: Seat, run: RunFolder | None, server: str | None
) -> tuple[str, Callable[[], Player]]:
    """A name for whoever answers, and a way to load it."""
    model = experiment.settings.model
    if server:
        remote = ServerPlayer(server, model, seat)
        return f"{server} {model}", lambda: remote
    checkpoint = max(run.checkpoints().items(), default=(0, None))[1] if run else None
    require(checkpoint or not run, f"{run and run.path} has no checkpoint yet")

    def load() -> Player:
        prepare_torch()
        from sparring.workflows.seating import lone_player

        return lone_player(experiment.settings, seat, checkpoint)

    return str(checkpoint.resolve() if checkpoint else model), load
