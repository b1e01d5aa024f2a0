"""Cuts lists up, and down."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def divide(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Into `count` runs whose lengths differ by at most one."""
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def chunks(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """The same, but none is empty."""
    return divide(items, min(most, len(items)))


def spread(items: Sequence[T], most: int) -> list[T]:
    """Evenly spaced, with the first and the last."""
    return [*items[:1], *(chunk[-1] for chunk in chunks(items[1:], most - 1))]
