"""Sets of grid tasks: the built-in starter set, the contest's files, or plain ARC files."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from sparring.errors import UsageError, require
from sparring.judge.pairs import grid_text, parse_grid
from sparring.paths import home_expanded
from sparring.tasks.arc import parse_task
from sparring.tasks.archive import File, find_files
from sparring.tasks.grid_task import GridTask
from sparring.tasks.splits import Splits, build_splits, split_by_seed
from sparring.tasks.starter_grids import starter_tasks

__all__ = ["GridTask", "grid_text", "load_grid_tasks", "parse_grid", "read_grid_tasks", "readable_tasks"]

MAX_FILE_BYTES = 64 * 2**20


class _TaskFiles(Mapping[str, GridTask]):
    """Parses a file when its task is first looked up."""

    def __init__(self, files: Mapping[str, File]) -> None:
        self._files = files
        self._tasks: dict[str, GridTask] = {}

    def __getitem__(self, task_id: str) -> GridTask:
        if task_id not in self._tasks:
            file = self._files[task_id]
            pairs, examples = parse_task(file.read(), file.name)
            self._tasks[task_id] = GridTask(task_id, lambda: pairs, examples)
        return self._tasks[task_id]

    def __contains__(self, task_id: object) -> bool:
        return task_id in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def read_grid_tasks(source: str) -> Mapping[str, GridTask]:
    """Every task of `starter`, a zip, a folder or one file, by id, which is a file's name without `.json`.

    Looking up a task whose file is broken raises `UsageError`.
    """
    if source == "starter":
        return starter_tasks()
    exists = os.path.lexists(home_expanded(source))
    require(exists, f"{source}: no such file or folder, nor the built-in set (starter)")
    files = find_files(source, ".json", MAX_FILE_BYTES)
    require(files, f"{source} holds no .json files; give the contest's zip, or a folder of task files")
    return _TaskFiles(files)


def readable_tasks(
    tasks: Mapping[str, GridTask], note: Callable[[str], object], ids: Iterable[str] | None = None
) -> Iterator[GridTask]:
    """The tasks, or those in `ids`. `note` gets a line for each broken file, and at last one that counts them."""
    wanted, broken = list(tasks if ids is None else ids), 0
    for task_id in wanted:
        try:
            task = tasks[task_id]
        except UsageError as error:
            broken += 1
            note(f"skipped {error}")
        else:
            yield task
    if broken:
        note(f"broken task files skipped: {broken} of {len(wanted)}")


def load_grid_tasks(source: str, seed: int) -> Splits[GridTask]:
    """The readable tasks of `source`, split by task."""
    notes: list[str] = []
    tasks = {task.id: task for task in readable_tasks(read_grid_tasks(source), notes.append)}
    require(tasks, "\n".join([f"{source} holds no readable task", *notes[:3]]))
    require(len(tasks) > 1, f"{source} holds one readable task; a train and a validation split need two")
    return build_splits(tasks, split_by_seed(tasks, seed), lambda i: [tasks[i].examples, tasks[i].pairs.digest], notes)


def with_starter_tasks(splits: Splits[GridTask], seed: int) -> Splits[GridTask]:
    """With the starter set's train tasks as further train tasks."""
    starter = load_grid_tasks("starter", seed)
    taken = {task.id for task in splits.train + splits.validation + splits.test}
    added = tuple(task for task in starter.train if task.id not in taken)
    digest = hashlib.sha256((splits.sha256 + starter.sha256).encode()).hexdigest()
    notes = (*splits.notes, f"added {len(added)} starter tasks to the train split, as the curriculum's first rung")
    return replace(
        splits, train=added + splits.train, sha256=digest, notes=notes, pinned=frozenset(task.id for task in added)
    )
