"""Cuts lists up, and down."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq


def divide[T](items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Into `count` runs whose lengths differ by at most one."""
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def chunks[T](items: Sequence[T], most: int) -> list[Sequence[T]]:
    """The same, but none is empty."""
    return divide(items, min(most, len(items)))


def spread[T](items: Sequence[T], most: int) -> list[T]:
    """Evenly spaced, with the first and the last."""
    return [*items[:1], *(chunk[-1] for chunk in chunks(items[1:], most - 1))]


def shared_length(*sequences: str | tuple[int, ...]) -> int:
    """Of the beginning that all have in common."""
    return sum(takewhile(bool, map(eq, min(sequences, default=()), max(sequences, default=()))))
