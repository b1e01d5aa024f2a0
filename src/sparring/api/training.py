"""Training and resuming a run."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from sparring.api.opening import changed_tasks, configure, load_tasks, prepare_torch, reopen
from sparring.config import Configuration
from sparring.errors import require
from sparring.paths import StrPath, home_expanded
from sparring.ranks import ALONE, Ranks, launched
from sparring.runs.folder import RunFolder
from sparring.workflows.display import say
from sparring.workflows.settings import Experiment


def train(
    game: str,
    *,
    preset: str | None = None,
    config: StrPath | None = None,
    out: StrPath | None = None,
    flags: Sequence[str] = (),
    **settings: Any,
) -> Path:
    """Trains, and returns the run folder. A section of settings is a dict: `learn={"learning_rate": 1e-4}`.

    The game's own settings go in `rules`, as `game` names the game. `flags` are as on the command line.
    """
    layers = preset, config, settings, flags
    return _together(lambda ranks: _train(configure(Configuration(game), *layers).experiment(), out, ranks))


def _train(experiment: Experiment, out: StrPath | None, ranks: Ranks) -> Path:
    name = f"{type(experiment.game).__name__.lower()}-{datetime.now():%Y%m%d-%H%M%S}"
    folder = RunFolder(home_expanded(out or Path("runs", name)))
    folder.require_unused()
    experiment.require_trainable()
    splits = load_tasks(experiment)
    from sparring.workflows.train import train

    train(experiment, splits, folder, ranks, new=True)
    return folder.path


def resume(run: StrPath, *, steps: int | None = None) -> Path:
    """Continues a run from its last checkpoint, up to `steps` in total."""
    return _together(lambda ranks: _resume(run, steps, ranks))


def _resume(run: StrPath, steps: int | None, ranks: Ranks) -> Path:
    folder = RunFolder(home_expanded(run))
    configuration = reopen(folder)
    configuration.add({} if steps is None else {"steps": steps}, "arguments")
    experiment = configuration.experiment()
    splits = load_tasks(experiment)
    if splits.sha256 != folder.identity()["tasks_sha256"]:
        raise changed_tasks(experiment, folder)
    with folder.locked():  # say so now if it is busy, not after the models have loaded
        reached = folder.last_step()
        require(steps is None or steps >= reached, f"{run} is already at step {reached}; --steps is the total")
        if faults := folder.set_aside_damaged():
            reached = folder.last_step()
            say("\n".join([*faults, f"What is damaged has been set aside, and the run goes on from step {reached}."]))
    if experiment.finished_in(folder):
        change = (
            "give a larger --steps"
            if reached >= experiment.settings.steps
            else "raise eval.patience in its config.yaml"
        )
        say(f"{run} has finished after {reached} steps. To train on, {change}.")
        return folder.path
    experiment.require_trainable()
    from sparring.workflows.train import train

    train(experiment, splits, folder, ranks, new=False)
    return folder.path


def _together(lead: Callable[[Ranks], Path]) -> Path:
    """Under torchrun, rank 0 does what was asked, and the others work for it."""
    if not launched():
        return lead(ALONE)
    prepare_torch()
    from sparring.learn.distributed import Group
    from sparring.workflows.crew import follow

    ranks = Group()
    return follow(ranks) if ranks.rank else ranks.broadcast(lead(ranks))
