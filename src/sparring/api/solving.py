"""Solving golf tasks with a model, a trained run or a server."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparring.api.opening import configure, prepare_torch, reopen
from sparring.config import Configuration
from sparring.errors import require
from sparring.games.golf import Golf
from sparring.paths import StrPath, home_expanded
from sparring.rollout.players import Player, Seat
from sparring.rollout.server import ServerPlayer
from sparring.runs.folder import RunFolder
from sparring.tasks.grids import read_grid_tasks
from sparring.tasks.submission import existing_submission
from sparring.workflows.settings import Experiment
from sparring.workflows.solving import Solver


def solve(
    source: StrPath,
    *,
    out: StrPath = "submission.zip",
    samples: int = 8,
    temperature: float | None = None,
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
    base = reopen(run) if run else Configuration("golf")
    experiment = configure(base, preset, config, settings, flags).experiment()
    require(isinstance(experiment.game, Golf), f"{source} is a run of {experiment.name}, and solve needs one of golf")
    seat = replace(experiment.seats["golfer"], player="frozen", top_p=top_p)
    seat = seat if temperature is None else replace(seat, temperature=temperature)

    task_set, target = read_grid_tasks(experiment.settings.tasks), home_expanded(out)
    store = experiment.store(run.path if run else target.parent)
    require(store.path.resolve() != target.resolve(), "--out and --store must be different files")
    earlier = existing_submission(target, task_set)
    require(samples or earlier or store.path.exists(), f"there is no store {store.path}, and so nothing to submit")
    identity, player = _player(experiment, seat, run, server)
    store.create()
    solver = Solver(experiment, store, player, f"{identity} {seat}")
    return solver.solve(task_set, samples if seat.temperature else min(samples, 1), limit, target)


def _player(
    experiment: Experiment, seat: Seat, run: RunFolder | None, server: str | None
) -> tuple[str, Callable[[], Player]]:
    """A name for whoever answers, and a way to load it."""
    model = experiment.settings.model
    if server:
        remote = ServerPlayer(replace(seat, server=server, model=model))
        return f"{server} {model}", lambda: remote
    checkpoint = run.verified(run.last_step(), "`sparring resume` replaces it") if run else None

    def load() -> Player:
        prepare_torch()
        from sparring.workflows.seating import lone_player

        return lone_player(experiment.settings, seat, checkpoint)

    written = sorted(file.stat().st_mtime_ns for file in (checkpoint or Path(model)).glob("*.safetensors"))
    return f"{model} {written}", load
