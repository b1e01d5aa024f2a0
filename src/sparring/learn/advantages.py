"""Advantage estimators: pure functions from rewards to how much better each attempt was than expected."""

from collections.abc import Mapping, Sequence
from math import isclose, sqrt
from statistics import fmean
from typing import Literal

EPSILON = 1e-4


def tied(rewards: Sequence[float]) -> bool:
    """Whether the rewards differ by rounding at most."""
    return isclose(min(rewards), max(rewards), rel_tol=1e-12)


def group_relative(groups: Sequence[Sequence[float]], scale: Literal["group", "batch", "none"]) -> list[list[float]]:
    """GRPO: each reward against the mean of its group of comparable attempts."""
    means = [None if tied(group) else fmean(group) for group in groups]
    centred = [[0.0 if m is None else reward - m for reward in group] for group, m in zip(groups, means, strict=True)]
    if scale == "none" or not groups:
        return centred
    overall = spread([advantage for group in centred for advantage in group])
    spreads = [spread(group) if scale == "group" else overall for group in centred]
    return [[advantage / size for advantage in group] for group, size in zip(centred, spreads, strict=True)]


def generalised(reward: float, values: Sequence[float], gamma: float, gae_lambda: float) -> list[float]:
    """PPO: GAE along the tokens of one seat in one episode, given the value before each. The last earns the reward."""
    advantages = []
    target, advantage = reward, 0.0
    for value in reversed(values):
        advantage = target - value + gamma * gae_lambda * advantage
        advantages.append(advantage)
        target = gamma * value
    return advantages[::-1]


def seat_relative(
    seats: Sequence[str], returns: Sequence[float], baselines: Mapping[str, float], decay: float
) -> tuple[list[float], dict[str, float]]:
    """SPIRAL: each return against its seat's moving mean of the returns before it. Also gives the new means."""
    advantages, moved = [], dict(baselines)
    for seat, earned in zip(seats, returns, strict=True):
        baseline = moved.get(seat, 0.0)
        advantages.append(earned - baseline)
        moved[seat] = baseline + (1 - decay) * (earned - baseline)
    return advantages, moved


def spread(centred: Sequence[float]) -> float:
    return sqrt(fmean(advantage**2 for advantage in centred)) + EPSILON
