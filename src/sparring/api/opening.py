"""How every command begins: from a game or a run folder, and layers of settings, to an experiment and its tasks."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from sparring.config import Configuration
from sparring.errors import UsageError
from sparring.games import BUILT_IN
from sparring.paths import StrPath, home_expanded
from sparring.runs.folder import RunFolder
from sparring.tasks.splits import Splits
from sparring.workflows.display import say
from sparring.workflows.settings import Experiment


def configure(
    configuration: Configuration,
    preset: str | None,
    config: StrPath | None,
    settings: Mapping[str, Any],
    flags: Sequence[str],
    environment: bool = True,
) -> Configuration:
    """Adds the layers to `configuration`."""
    if preset:
        configuration.add_preset(preset)
    if config:
        configuration.add_file(home_expanded(config))
    if environment:
        configuration.add_environment()
    configuration.add_arguments(settings, flags)
    return configuration


def names_game(source: StrPath) -> bool:
    """And not a run folder."""
    return (
        isinstance(source, str)
        and (source in BUILT_IN or ":" in source)
        and not (home_expanded(source) / "run.json").exists()
    )


def reopen(folder: RunFolder) -> Configuration:
    configuration = Configuration(folder.identity()["game"])
    configuration.add_file(folder.config)
    return configuration


def changed_tasks(experiment: Experiment, folder: RunFolder) -> UsageError:
    source = experiment.settings.tasks
    return UsageError(f"the tasks in {source} are not those that {folder.path} began with; restore them, or start anew")


def load_tasks(experiment: Experiment) -> Splits[Any]:
    prepare_torch()  # tasks can come from the Hub too
    splits = experiment.splits()
    for note in splits.notes:
        say(note)
    return splits


def prepare_torch() -> None:
    """Defaults that torch and the Hugging Face libraries read when they are first imported."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # large tensors in huge pages: far fewer page faults on a CPU
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "256")  # a CPU's kernels, one for each shape; 1,024 of them grow to a gigabyte
