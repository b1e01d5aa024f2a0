"""Downloading what a run needs, ahead of time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparring.api.opening import configure, load_tasks, names_game, reopen
from sparring.config import Configuration
from sparring.paths import StrPath, home_expanded
from sparring.runs.folder import RunFolder
from sparring.workflows.display import say


def fetch(
    source: StrPath,
    *,
    preset: str | None = None,
    config: StrPath | None = None,
    flags: Sequence[str] = (),
    **settings: Any,
) -> dict[str, Path]:
    """Downloads the tasks and models of a game or a run, and returns the models' folders."""
    base = Configuration(str(source)) if names_game(source) else reopen(RunFolder(home_expanded(source)))
    experiment = configure(base, preset, config, settings, flags).experiment()
    splits = load_tasks(experiment)
    say(f"{experiment.settings.tasks}: {len(splits.train) + len(splits.validation) + len(splits.test)} tasks")
    from sparring.model.hub import fetch_model

    seats = experiment.seats.values()
    weights = {seat.tokenizer: False for seat in seats if seat.tokenizer}
    weights |= {experiment.settings.model: True} | {
        seat.model: True for seat in seats if seat.model and not seat.server
    }
    folders = {}
    for name, whole in weights.items():
        folders[name] = fetch_model(name, whole)
        say(f"{name}: {folders[name]}")
    return folders
