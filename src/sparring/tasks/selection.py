"""Changes to the splits for a study: folds, fewer train tasks, or categories that are never trained on."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sparring.errors import require
from sparring.tasks.splits import Splits, sha256


@dataclass(frozen=True)
class DataSettings:
    """Which tasks train and validate. None of this touches the test split."""

    folds: int | None = None
    """For cross-validation: pool the train and validation tasks, and deal them into this many folds."""
    fold: int = 0
    """The fold that validates, from 0."""
    train_size: int | None = None
    """Train on only this many tasks. With one seed, a smaller set is part of every larger one."""
    hold_out: list[str] = field(default_factory=list)
    """Categories to leave out of the train split."""

    def __post_init__(self) -> None:
        require(self.folds is None or self.folds >= 2, "folds must be at least 2")
        require(0 <= self.fold < (self.folds or 1), "fold must be from 0 to one less than folds")
        require(self.train_size is None or self.train_size > 0, "train_size must be positive")


def category(task: Any) -> str:
    return str(getattr(task, "category", ""))


def selected(splits: Splits[Any], settings: DataSettings, seed: int) -> Splits[Any]:
    if settings == DataSettings():
        return splits
    train, validation = splits.train, splits.validation

    def shuffled(tasks: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(sorted(tasks, key=lambda task: sha256(["selection", seed, task.id])))

    if settings.folds:
        pinned = splits.where(lambda task: task.id in splits.pinned)
        pool = shuffled(tuple(task for task in train + validation if task.id not in splits.pinned))
        require(settings.folds <= len(pool), f"data.folds is {settings.folds}, but there are only {len(pool)} tasks")
        train = pinned.train + tuple(task for place, task in enumerate(pool) if place % settings.folds != settings.fold)
        validation = pool[settings.fold :: settings.folds] + pinned.validation
    known = sorted({category(task) for task in train} - {""})
    for name in settings.hold_out:
        require(
            name in known,
            f"data.hold_out names {name!r}; the train tasks' categories are: {', '.join(known) or 'none'}",
        )
    train = tuple(task for task in train if category(task) not in settings.hold_out)
    if size := settings.train_size:
        require(size <= len(train), f"data.train_size is {size}, but there are only {len(train)} train tasks")
        train = shuffled(train)[:size]
    return replace(splits, train=train, validation=validation, sha256=sha256([splits.sha256, asdict(settings), seed]))
