"""A curriculum: rungs of tasks from easy to hard. Training draws from every rung that it has reached."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from sparring.errors import require


@dataclass(frozen=True)
class CurriculumSettings:
    """When the next rung opens, in a game that has rungs."""

    threshold: float = 0.5
    """The success rate that the top rung needs. 0 opens all rungs at once."""
    window: int = 128
    """That rate is over this many of the rung's latest episodes."""
    patience: int | None = None
    """Open the next rung after this many steps, even without success."""

    def __post_init__(self) -> None:
        require(0 <= self.threshold <= 1, "threshold must be from 0 to 1")
        require(self.window > 0, "window must be positive")
        require(self.patience is None or self.patience > 0, "patience must be positive")


@dataclass
class Progress:
    rung: int = 0
    steps: int = 0
    """On this rung."""
    recent: Sequence[bool] = ()


class Curriculum[T]:
    def __init__(self, rungs: Sequence[Sequence[T]], settings: CurriculumSettings) -> None:
        self.rungs = [rung for rung in rungs if rung] or [()]
        self._settings = settings
        self.progress = Progress(0 if settings.threshold else len(self.rungs) - 1)

    @property
    def tasks(self) -> list[T]:
        return [task for rung in self.rungs[: self.progress.rung + 1] for task in rung]

    def restore(self, progress: Progress) -> None:
        """The settings may have been edited since, to fewer rungs or to open them all."""
        lowest, highest = self.progress.rung, len(self.rungs) - 1
        self.progress = progress if lowest <= progress.rung <= highest else Progress(highest)

    def shares(self, count: int) -> list[tuple[Sequence[T], int]]:
        """Where a step's tasks come from, and how many. The top rung gets half, however few tasks it has."""
        top, tasks = self.rungs[self.progress.rung], self.tasks
        if not (self.progress.rung and self._settings.threshold):
            return [(tasks, count)]
        lower = tasks[: -len(top)]
        newest = min(len(top), max(count - count // 2, count - len(lower)))
        return [(top, newest), (lower, count - newest)]

    def record(self, results: Iterable[tuple[T, bool]]) -> None:
        """Takes each episode of a step, as its task and whether it was a success. A rung never closes again."""
        settings, progress = self._settings, self.progress
        if progress.rung + 1 >= len(self.rungs):
            return
        top = set(map(id, self.rungs[progress.rung]))
        progress.recent = [*progress.recent, *(bool(success) for task, success in results if id(task) in top)]
        progress.recent = progress.recent[-settings.window :]
        progress.steps += 1
        mastered = len(progress.recent) == settings.window and fmean(progress.recent) >= settings.threshold
        if mastered or (settings.patience and progress.steps >= settings.patience):
            self.progress = Progress(progress.rung + 1)
