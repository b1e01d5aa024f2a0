"""The JSON Lines logs of a run, which may still be growing while they are read."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sparring.errors import UsageError

Row = dict[str, Any]


def append_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    try:
        with path.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def rows_in(log: Path, offsets: Iterable[int] | None = None) -> Iterator[tuple[Row, int]]:
    """Each row with its offset, or only those at `offsets`. A half-written or damaged line is passed over."""
    try:
        with log.open("rb") as file:
            for offset in iter(file.tell, None) if offsets is None else map(file.seek, offsets):
                if not (line := file.readline()):
                    return
                try:
                    row = json.loads(line)
                except ValueError:
                    continue
                if isinstance(row, dict) and "kind" in row and isinstance(row.get("step"), int):
                    yield row, offset
    except FileNotFoundError:
        return
    except OSError as error:
        raise UsageError(f"cannot read {log}: {error.strerror}") from error
