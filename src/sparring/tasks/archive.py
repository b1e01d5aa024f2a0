"""Finds the files, one for each task, in a folder or a zip. None is read until it is asked for."""

import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from sparring.errors import UsageError, require
from sparring.paths import StrPath, home_expanded

TASK_ID = re.compile(r"(task|starter)[0-9]{3}|[0-9a-f]{8}")
"""The ids of contest, starter and ARC tasks."""

TOTAL_FACTOR = 32
"""All files together may be this many times the limit for one."""

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


@dataclass(frozen=True)
class File:
    name: str
    """What an error calls it."""
    place: PurePosixPath
    size: int
    max_bytes: int
    open: Callable[[], IO[bytes]]

    def read(self) -> bytes:
        too_large = f"{self.name}: larger than the limit of {self.max_bytes >> 20} MiB"
        require(self.size <= self.max_bytes, too_large)
        try:
            with self.open() as file:
                data = file.read((self.size or self.max_bytes) + 1)  # a pipe reports no size
        except OSError as error:
            raise UsageError(f"{self.name}: {error.strerror or error}") from None
        except _DAMAGE as error:
            raise UsageError(f"{self.name}: cannot be unpacked ({error})") from None
        require(len(data) <= self.max_bytes, too_large)
        return data


def find_files(source: StrPath, suffix: str, max_bytes: int) -> dict[str, File]:
    """The files that end in `suffix`, by the rest of their name and in its order. `source` may itself be one.

    They come from one depth: the top, unless the files that are named after tasks lie further down.
    """
    path = home_expanded(source)
    try:
        if path.is_dir():
            files = _in_folder(path, suffix, max_bytes)
        elif path.suffix.lower() == suffix:
            files = [_on_disk(path, path.parent, max_bytes)]
        else:
            files = _in_zip(path, suffix, max_bytes)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise UsageError(f"{path}: not a folder, a {suffix} file or a readable zip ({error})") from None
    named = [file for file in files if TASK_ID.fullmatch(file.place.stem)]
    depth = min((len(file.place.parts) for file in named or files), default=0)
    files = [file for file in files if len(file.place.parts) == depth]
    limit = TOTAL_FACTOR * max_bytes
    require(sum(file.size for file in files) <= limit, f"{path}: larger than the limit of {limit >> 20} MiB (unpacked)")
    by_name: dict[str, File] = {}
    for file in sorted(files, key=lambda file: (file.place.stem, file.name)):
        first = by_name.setdefault(file.place.stem, file)
        require(first is file, f"{first.name} and {file.name} are for the same task; keep one of them")
    return by_name


def _wanted(place: PurePosixPath, suffix: str) -> bool:
    return place.suffix.lower() == suffix and not any(part.startswith((".", "__MACOSX")) for part in place.parts)


def _in_folder(folder: Path, suffix: str, max_bytes: int) -> list[File]:
    """The folder's own files and, for a zip that was unpacked with its top folder, those one level down."""
    paths = [*folder.iterdir(), *folder.glob("*/*")]
    wanted = [path for path in paths if _wanted(PurePosixPath(path.relative_to(folder)), suffix)]
    return [_on_disk(path, folder, max_bytes) for path in wanted if path.is_file() or not path.exists()]


def _on_disk(path: Path, folder: Path, max_bytes: int) -> File:
    size = (path.stat() if path.exists() else path.lstat()).st_size  # a dangling link is one broken file
    return File(str(path), PurePosixPath(path.relative_to(folder)), size, max_bytes, lambda: path.open("rb"))


def _in_zip(path: Path, suffix: str, max_bytes: int) -> list[File]:
    archive = zipfile.ZipFile(path)  # closes when the last of its files is dropped
    files = []
    for member in archive.infolist():
        place = PurePosixPath(member.filename.replace("\\", "/"))
        if _wanted(place, suffix) and not member.is_dir():
            # `zipfile` unpacks the other methods in one piece, whatever size the entry declares.
            bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            require(bounded, f"{path}: {place} is not packed with Deflate; unpack the zip and give the folder")
            files.append(File(f"{path}/{place}", place, member.file_size, max_bytes, partial(archive.open, member)))
    return files
