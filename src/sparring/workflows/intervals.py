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
    """None where the values give no idea of their spread: there is one, or all are equal."""


def is_rate(name: str) -> bool:
    return name.endswith(("_rate", "_share")) or name.rpartition("/")[2].startswith("pass@")


def pass_at(k: int, attempts: int, passes: int) -> float:
    """The chance that k of the attempts, drawn without replacement, hold a pass. It is unbiased (Chen et al. 2021)."""
    return 1 - comb(attempts - passes, k) / comb(attempts, k)


def student(values: Sequence[float]) -> Estimate:
    from scipy.special import stdtrit  # slow to import, and the display imports this module

    mean, count = fmean(values), len(values)
    if min(values) == max(values):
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
    return Estimate(fmean(values), (max(centre - margin, min(imagined)), min(centre + margin, max(imagined))))
