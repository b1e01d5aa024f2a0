"""Advantage estimators: pure functions from rewards to how much better each attempt was than expected."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from math import isclose
from statistics import fmean
from typing import Literal

EPSILON = 1e-4


def tied(rewards: Sequence[float]) -> bool:
    """Whether the rewards differ by rounding at most."""
    return isclose(min(rewards), max(rewards), rel_tol=1e-12)


def group_relative(
    rewards: Sequence[float], keys: Sequence[Hashable], scale: Literal["group", "batch", "none"]
) -> list[float]:
    """GRPO: each reward against the mean of the comparable attempts, which are those with the same key."""
    groups = defaultdict(list)
    for key, reward in zip(keys, rewards, strict=True):
        groups[key].append(reward)
    means = {key: fmean(group) for key, group in groups.items() if not tied(group)}
    centred = [reward - means.get(key, reward) for key, reward in zip(keys, rewards, strict=True)]
    if scale == "none":
        return centred
    pools = keys if scale == "group" else [None] * len(keys)
    squares = defaultdict(list)
    for pool, advantage in zip(pools, centred, strict=True):
        squares[pool].append(advantage**2)
    spreads = {pool: fmean(values) ** 0.5 + EPSILON for pool, values in squares.items()}
    return [advantage / spreads[pool] for pool, advantage in zip(pools, centred, strict=True)]
