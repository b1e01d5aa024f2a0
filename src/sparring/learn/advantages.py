"""Advantage estimators: pure functions from rewards to how much better each attempt was than expected."""

from collections.abc import Sequence
from math import isclose, sqrt
from statistics import fmean
from typing import Literal

EPSILON = 1e-4


def tied(rewards: Sequence[float]) -> bool:
    """Whether the rewards differ by rounding at most."""
    return isclose(min(rewards), max(rewards), rel_tol=1e-12)


def group_relative(groups: Sequence[Sequence[float]], scale: Literal["group", "batch", "none"]) -> list[list[float]]:
    """GRPO: each reward against the mean of its group of comparable attempts."""
    centred = [[0.0 if tied(group) else reward - fmean(group) for reward in group] for group in groups]
    if scale == "none" or not groups:
        return centred
    overall = spread([advantage for group in centred for advantage in group])
    spreads = [spread(group) if scale == "group" else overall for group in centred]
    return [[advantage / size for advantage in group] for group, size in zip(centred, spreads, strict=True)]


def spread(centred: Sequence[float]) -> float:
    return sqrt(fmean(advantage**2 for advantage in centred)) + EPSILON
