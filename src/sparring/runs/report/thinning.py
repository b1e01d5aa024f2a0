"""Cuts long lists down."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def chunks(items: Sequence[T], most: int) -> list[Sequence[T]]:
    count = min(most, len(items))
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def spread(items: Sequence[T], most: int) -> list[T]:
    """Evenly spaced, with the first and the last."""
    return [*items[:1], *(chunk[-1] for chunk in chunks(items[1:], most - 1))]
