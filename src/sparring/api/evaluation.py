"""Evaluating a model or a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sparring.api.opening import changed_tasks, configure, load_tasks, names_game, reopen
from sparring.config import Configuration
from sparring.errors import UsageError, require
from sparring.games.compress import Compress
from sparring.paths import StrPath, home_expanded
from sparring.rollout.game import Task
from sparring.runs.folder import RunFolder
from sparring.tasks.splits import SPELLINGS, Splits
from sparring.workflows.contenders import Contender, unseen
from sparring.workflows.display import say
from sparring.workflows.settings import Experiment

FROZEN_DECODER = {"game.cotrain": False, "seats.decoder.player": "frozen", "seats.decoder.temperature": 0}


def evaluate(
    run: StrPath,
    *,
    split: str = "validation",
    tasks: StrPath | None = None,
    limit: int | None = None,
    samples: int = 1,
    checkpoint: str | int = "best",
    against: StrPath | None = None,
    controls: bool = True,
    out: StrPath | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    flags: Sequence[str] = (),
    **settings: Any,
) -> list[dict[str, Any]]:
    """Returns a row for each stage: the run `against`, if any, the untrained model, the warm start and the checkpoint.

    `run` is a run folder, or a game's name for an untrained model. Settings are as for `train`.
    """
    require(limit is None or limit > 0, "limit must be positive")
    require(samples > 0, "samples must be positive")
    target = home_expanded(out) if out else None
    require(not target or RunFolder(target).unused, f"{target} is already in use; choose another --out")
    settings |= {} if tasks is None else {"tasks": tasks}
    folder = RunFolder(home_expanded(run))
    if names_game(run):
        require(checkpoint == "best", f"{run} names a game, and only a run folder has checkpoints")
        contenders = [Contender(configure(Configuration(str(run)), preset, config, settings, flags).experiment())]
    else:
        contenders = [Contender.of_run(_reopened(folder, preset, config, settings, flags), folder, str(checkpoint))]
    experiment = contenders[0].experiment
    if against:
        other = RunFolder(home_expanded(against))
        rival = _reopened(other, preset, config, settings, flags)
        require(rival.name == experiment.name, f"{against} is a run of {rival.name}, and not of {experiment.name}")
        contenders.insert(0, Contender.of_run(rival, other, "last" if checkpoint == "last" else "best").as_rival())

    splits = load_tasks(experiment)
    chosen: Sequence[Task] = splits.select(split)
    named = "tasks" in settings or any(flag.partition("=")[0] == "--tasks" for flag in flags)
    folders = [each.folder for each in contenders if each.folder]
    trained = [task for folder in folders for task in _train_tasks(folder, experiment, splits, named)]
    chosen = chosen if SPELLINGS[split] == "train" else unseen(chosen, trained)
    if target:
        try:
            target.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make {target}: {error.strerror}") from None
    from sparring.workflows.evaluate import Evaluation

    return Evaluation(split, chosen[:limit], splits.sha256, samples, controls, target).run(contenders)


def _reopened(
    folder: RunFolder, preset: str | None, config: StrPath | None, settings: Mapping[str, Any], flags: Sequence[str]
) -> Experiment:
    """With changed settings, but always the model that the run trained."""
    saved = reopen(folder)
    own, asked = saved.experiment(), configure(saved.copy(), preset, config, settings, flags, environment=False)
    cotrained = isinstance(own.game, Compress) and own.game.cotrain
    if cotrained and (asked.value("seats.decoder.model") or not asked.value("game.cotrain")):
        saved.add(FROZEN_DECODER, "arguments")  # config.yaml has the policy in that seat
        asked = configure(saved, preset, config, settings, flags, environment=False)
    changed = asked.experiment()
    return replace(changed, settings=replace(changed.settings, model=own.settings.model, policy=own.settings.policy))


def _train_tasks(folder: RunFolder, asked: Experiment, splits: Splits[Any], named: bool) -> Sequence[Task]:
    """What a run trained on. `splits` are those being evaluated, and `named` says that the user chose their source."""
    began = folder.identity()["tasks_sha256"]
    if splits.sha256 == began:
        return ()  # its own splits, which share no task
    own = reopen(folder).experiment()
    sources = [(each.settings.tasks, each.settings.seed, each.settings.data, each.game) for each in (own, asked)]
    if sources[0] == sources[1] and not named:
        raise changed_tasks(own, folder)
    try:
        found = own.splits()
        require(found.sha256 == began, f"the tasks in {own.settings.tasks} have changed since")
    except UsageError as error:
        say(f"Cannot check whether {folder.path} trained on these tasks: {error}")
        return ()
    return found.train
