"""`eval`: plays a split with a run's model as it was untrained, after its warm start, and at its last checkpoint."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from sparring.judge.python import Judge
from sparring.model.hardware import memory_advice
from sparring.rollout.game import Task
from sparring.runs.folder import RunFolder
from sparring.sandbox import Sandbox
from sparring.workflows import display
from sparring.workflows.scores import Scores, by_task, paired_changes, summarise
from sparring.workflows.settings import Experiment
from sparring.workflows.train import UNTRAINED, WARM_START
from sparring.workflows.trainer import Trainer


def evaluate(experiment: Experiment, folder: RunFolder, split: str, tasks: Sequence[Task]) -> list[dict[str, Any]]:
    """One row per stage, with its paired change from each earlier stage."""
    checkpoints = folder.checkpoints()
    stages = {UNTRAINED: None, WARM_START: checkpoints.get(0)}
    if not (experiment.settings.warm_start.steps and stages[WARM_START]):
        del stages[WARM_START]
    if last := max(checkpoints, default=0):
        stages[f"step {last}"] = checkpoints[last]

    rows = []
    scores: dict[str, Scores] = {}
    with Sandbox(experiment.settings.sandbox) as sandbox, memory_advice():
        trainer = Trainer(experiment, (), Judge(sandbox))
        for stage, checkpoint in stages.items():
            display.say(f"Playing {len(tasks)} {split} tasks: {stage}")
            if checkpoint:
                trainer.load(checkpoint, learning=False)
            rollout = trainer.evaluate(tasks)
            current = by_task(rollout)
            changes = {
                earlier: {name: asdict(change) for name, change in paired_changes(before, current).items()}
                for earlier, before in scores.items()
            }
            rows.append({"kind": "eval", "split": split, "stage": stage, **summarise(rollout), "change_from": changes})
            scores[stage] = current
    display.show_comparison(split.capitalize(), scores)
    return rows
