"""Estimates over tasks, with 95% intervals that stay honest for a handful of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, sqrt
from statistics import fmean, stdev

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None
    """None for a single value, unless it is a rate."""

    def within(self, low: float, high: float) -> "Estimate":
        ends = self.interval
        return Estimate(self.mean, ends and (float(max(ends[0], low)), float(min(ends[1], high))))


def is_rate(name: str) -> bool:
    return name.endswith(("_rate", "_share")) or name.rpartition("/")[2].startswith("pass@")


def pass_at(k: int, attempts: int, passes: int) -> float:
    """The chance that k of the attempts, drawn without replacement, hold a pass. It is unbiased (Chen et al. 2021)."""
    return 1 - comb(attempts - passes, k) / comb(attempts, k)


def student(values: Sequence[float]) -> Estimate:
    from scipy.special import stdtrit  # slow to import, and the display imports this module

    mean, count = fmean(values), len(values)
    if count == 1:
        return Estimate(mean, None)
    margin = float(stdtrit(count - 1, 0.975)) * stdev(values) / sqrt(count)
    return Estimate(mean, (mean - margin, mean + margin))


def level(name: str, values: Sequence[float]) -> Estimate:
    """Of a mean. For passes and failures it is Agresti and Coull's interval."""
    return _adjusted(values, {0: 2, 1: 2}) if _bounded(name, values) else student(values)


def change(name: str, before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Of a paired difference. For passes and failures it is Agresti and Min's interval."""
    differences = [new - old for old, new in zip(before, after, strict=True)]
    return (
        _adjusted(differences, {-1: 0.5, 0: 1, 1: 0.5}) if _bounded(name, [*before, *after]) else student(differences)
    )


def _bounded(name: str, values: Sequence[float]) -> bool:
    return is_rate(name) and min(values) >= 0 and max(values) <= 1


def _adjusted(values: Sequence[float], imagined: dict[int, float]) -> Estimate:
    """The normal interval after adding a few imagined values, by weight. Without them, 3 of 3 would be certain."""
    points, weights = [*values, *imagined], [1.0] * len(values) + list(imagined.values())
    centre = fmean(points, weights)
    margin = Z * sqrt(fmean([(point - centre) ** 2 for point in points], weights) / sum(weights))
    return Estimate(fmean(values), (centre - margin, centre + margin)).within(min(imagined), max(imagined))
