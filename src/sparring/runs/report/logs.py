"""Reads a log that may still be growing, and cuts long lists down."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sparring.errors import UsageError

Row = dict[str, Any]
T = TypeVar("T")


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


def chunks(items: Sequence[T], most: int) -> list[Sequence[T]]:
    count = min(most, len(items))
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def spread(items: Sequence[T], most: int) -> list[T]:
    """Evenly spaced, with the first and the last."""
    return [*items[:1], *(chunk[-1] for chunk in chunks(items[1:], most - 1))]
