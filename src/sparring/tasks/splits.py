"""Train, validation and test splits, for any kind of task."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

from sparring.errors import require
from sparring.tasks.rows import Row

SplitName = Literal["train", "validation", "test"]

SPLIT_NAMES: tuple[SplitName, ...] = get_args(SplitName)
SPELLINGS: Mapping[str, SplitName] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Splits[T]:
    """`sha256` covers the tasks and their splits, not how the file was saved. `notes` are lines for the log."""

    train: tuple[T, ...]
    validation: tuple[T, ...]
    test: tuple[T, ...]
    sha256: str
    notes: tuple[str, ...] = ()
    pinned: frozenset[str] = frozenset()
    """Ids of tasks that stay in their split in a cross-validation."""

    def select(self, name: str) -> tuple[T, ...]:
        """The tasks of the split that a user named, at least one."""
        require(name in SPELLINGS, f"there is no split '{name}'; choose train, validation or test")
        tasks: tuple[T, ...] = getattr(self, SPELLINGS[name])
        sizes = f"{len(self.train)} train, {len(self.validation)} validation and {len(self.test)} test tasks"
        require(tasks, f"the {SPELLINGS[name]} split is empty: the task set has {sizes}")
        return tasks

    def where(self, keep: Callable[[T], object]) -> "Splits[T]":
        train, validation, test = (tuple(filter(keep, getattr(self, name))) for name in SPLIT_NAMES)
        return replace(self, train=train, validation=validation, test=test)


def named_splits(rows: Mapping[str, Row]) -> dict[str, SplitName] | None:
    """The split that each row names, or None if none does."""
    named = {i: row.text("split", optional=True).strip().lower() for i, row in rows.items()}
    if not any(named.values()):
        return None
    for i, name in named.items():
        if not name:
            raise rows[i].error("this row has no 'split', but others do; name it on every row or on none")
        if name not in SPELLINGS:
            raise rows[i].error(f"'split' must be train, validation or test, not '{name}'")
    return {i: SPELLINGS[name] for i, name in named.items()}


def split_by_seed(ids: Collection[str], seed: int, *, with_test: bool = True) -> dict[str, SplitName]:
    """Holds out a tenth for validation and a tenth for test, whatever the order of `ids`.

    With too few tasks for all three splits, train is served first, then validation.
    """
    shuffled = sorted(ids, key=lambda task_id: sha256([seed, task_id]))
    tenth = max(1, len(shuffled) // 10)
    held_out: list[SplitName] = ["validation"] * tenth
    if with_test:
        held_out += ["test"] * tenth
    assignment: dict[str, SplitName] = dict.fromkeys(shuffled, "train")
    assignment.update(zip(shuffled[:-1], held_out, strict=False))
    return assignment


def build_splits[T](
    tasks: Mapping[str, T],
    assignment: Mapping[str, SplitName],
    content: Callable[[str], object],
    notes: Collection[str],
) -> Splits[T]:
    """Orders each split by id, and hashes `content(id)`, which is JSON data. Unassigned tasks are left out."""
    ids = sorted(assignment, key=lambda task_id: (len(task_id), task_id))  # 9 before 10
    train, validation, test = (tuple(tasks[i] for i in ids if assignment[i] == name) for name in SPLIT_NAMES)
    return Splits(train, validation, test, sha256([[i, assignment[i], content(i)] for i in ids]), tuple(notes))


def fingerprint(text: str) -> str:
    """A short hash that ignores case, spacing, Unicode form and a final full stop."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return hashlib.sha256(words.encode()).hexdigest()[:10]


def sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
