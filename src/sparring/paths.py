"""Paths as users type them, and writes that a crash cannot leave half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

StrPath = str | os.PathLike[str]


def home_expanded(path: StrPath) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `target` at one stroke. Several processes may do so."""
    draft = target.parent / f".{os.urandom(4).hex()}.unfinished"
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        sync(draft)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
