"""Who takes part in an evaluation: a model, the checkpoints that stand for it, and the tasks that it has not seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sparring.errors import listing, require
from sparring.rollout.game import Task
from sparring.runs.folder import RunFolder
from sparring.tasks.splits import fingerprint
from sparring.workflows import display
from sparring.workflows.settings import Experiment

UNTRAINED, WARM_START = "untrained", "warm start"


@dataclass(frozen=True)
class Contender:
    experiment: Experiment
    folder: RunFolder | None = None
    stages: Mapping[str, Path | None] = field(default_factory=lambda: {UNTRAINED: None})
    """The checkpoint of each, in the order of training."""
    choice: str = "none"
    """How the last was chosen."""

    @classmethod
    def of_run(cls, experiment: Experiment, folder: RunFolder, checkpoint: str) -> "Contender":
        step, reason = folder.choose(checkpoint)
        stages: dict[str, Path | None] = {UNTRAINED: None}
        if experiment.settings.warm_start.steps and 0 in folder.checkpoints():
            stages[WARM_START] = folder.verified(0)
        if step:
            stages[f"step {step}"] = folder.verified(step)
        return cls(experiment, folder, stages, f"step {step}, {reason}")

    def as_rival(self) -> "Contender":
        """With its last stage alone, named after the run."""
        assert self.folder
        *_, (stage, checkpoint) = self.stages.items()
        return Contender(
            self.experiment, self.folder, {f"{self.folder.path.resolve().name}, {stage}": checkpoint}, self.choice
        )


def unseen(tasks: Sequence[Task], trained: Iterable[Task]) -> list[Task]:
    """Another file or another seed can put a task that a run trained on among the held-out ones."""
    known = set(map(_mark, trained))
    if leaked := [task.id for task in tasks if _mark(task) in known]:
        require(len(leaked) < len(tasks), "every one of these tasks was trained on; choose others, or --split train")
        display.say(f"Tasks left out because a run trained on them: {listing(leaked, 10)}")
    return [task for task in tasks if _mark(task) not in known]


def _mark(task: Task) -> str:
    if isinstance(description := getattr(task, "description", None), str):
        return fingerprint(description)
    return getattr(task, "digest", None) or repr(task)
