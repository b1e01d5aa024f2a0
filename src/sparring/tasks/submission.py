"""Golf solutions on disk: a file of bytes for each task, in a folder or in the zip that the contest takes."""

import os
import zipfile
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sparring.errors import UsageError, require
from sparring.tasks.archive import TASK_ID, find_files

MAX_SOLUTION_BYTES = 8 * 2**20


def read_solutions(
    path: str | os.PathLike[str], ids: Container[str] = (), note: Callable[[str], object] = lambda line: None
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


def listing(names: Sequence[str]) -> str:
    """Their number, and the first few."""
    return f"{len(names)} ({', '.join(names[:5])}{', ...' if len(names) > 5 else ''})"


def write_submission(path: str | os.PathLike[str], solutions: Mapping[str, bytes]) -> None:
    """Replace `path` at one stroke with a zip whose bytes depend only on the solutions."""
    target = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    draft = target.parent / f".{target.name}.{os.getpid()}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for task_id in sorted(solutions):
                    member = zipfile.ZipInfo(f"{task_id}.py")  # dated 1980, and stored, so no zlib version shows
                    member.external_attr = 0o100644 << 16
                    archive.writestr(member, solutions[task_id])
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"{target}: cannot be written ({error.strerror})") from None
    finally:
        with suppress(OSError):
            draft.unlink()
