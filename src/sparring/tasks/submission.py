"""Golf solutions on disk: a file of bytes for each task, in a folder or in the zip that the contest takes."""

import os
import zipfile
from collections.abc import Callable, Collection, Container, Mapping
from pathlib import Path

from sparring.errors import UsageError, listing, require
from sparring.paths import StrPath, home_expanded, replacing
from sparring.tasks.archive import TASK_ID, find_files

MAX_SOLUTION_BYTES = 8 * 2**20


def read_solutions(
    path: StrPath, ids: Container[str] = (), note: Callable[[str], object] = lambda line: None
) -> dict[str, bytes]:
    """The exact bytes of each `ID.py` in a folder or zip, in order of id.

    An id is a contest, starter or ARC id, or one of `ids`. `note` gets a line about any other Python files.
    """
    files = find_files(path, ".py", MAX_SOLUTION_BYTES)
    solutions = {name: file.read() for name, file in files.items() if TASK_ID.fullmatch(name) or name in ids}
    if stray := [file.place.name for name, file in files.items() if name not in solutions]:
        note(f"files ignored because they are not named after a task: {listing(stray)}")
    require(solutions, f"{path} holds no solutions; name each after its task, as in task001.py")
    return solutions


def existing_submission(out: Path, ids: Collection[str]) -> dict[str, bytes]:
    """What `out` holds. Refuses, before the long work begins, a place that is unwritable or holds anything else."""
    folder = next(parent for parent in [*out.absolute().parents, out] if os.path.lexists(parent))
    require(folder.is_dir() and os.access(folder, os.W_OK), f"{out}: cannot be written in {folder}")
    if not out.exists():
        return {}
    advice = "; give --out another name"
    try:
        with zipfile.ZipFile(out) as archive:
            members = archive.namelist()
    except (OSError, zipfile.BadZipFile):
        raise UsageError(f"{out} exists and is not a readable zip{advice}") from None
    found = read_solutions(out, ids) if any(name.endswith(".py") for name in members) else {}
    require(sorted(members) == sorted(f"{name}.py" for name in found), f"{out} holds more than solutions{advice}")
    kinds = {name.startswith("starter") for name in [*found, *ids]}
    require(len(kinds) < 2 or not found, f"{out} would mix solutions of the starter tasks with others{advice}")
    return found


def write_submission(path: StrPath, solutions: Mapping[str, bytes]) -> None:
    """Replace `path` at one stroke with a zip whose bytes depend only on the solutions."""
    target = home_expanded(path)
    try:
        with replacing(target) as draft, zipfile.ZipFile(draft, "w") as archive:
            for task_id in sorted(solutions):
                member = zipfile.ZipInfo(f"{task_id}.py")  # dated 1980, and stored, so no zlib version shows
                member.external_attr = 0o100644 << 16
                archive.writestr(member, solutions[task_id])
    except OSError as error:
        raise UsageError(f"{target}: cannot be written ({error.strerror})") from None
