"""What the page takes from metrics.jsonl: the lines of the charts, the time spent, and warnings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isfinite
from operator import itemgetter
from typing import Any

from sparring.runs.logs import Row
from sparring.sequences import chunks, spread

Point = tuple[float, float]  # step, value
BUCKETS = 250  # about one for each pixel of a chart
LEARNING = ("loss", "entropy", "kl", "grad_norm", "learning_rate", "policy_loss", "value_loss", "replay_loss")
DETAILS = ("logprob_gap", "clipped_share", "tied_share", "explained_variance", "episodes", "skipped")


def columns(rows: Sequence[Row]) -> dict[tuple[str, str], list[Point]]:
    """By the rows' kind and the metric's name."""
    found = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if name != "step" and isinstance(value, int | float):
                found[row["kind"], name].append((row["step"], value))
    return found


def curves(rows: Sequence[Row], timers: Sequence[str]) -> Iterator[dict[str, Any]]:
    found = columns(rows)
    for (kind, name), points in found.items():
        section, chart, label = "Results", name, "validation" if kind == "eval" else kind
        lineup, _, measure = name.partition("/")
        if kind == "warm_start":
            section = "Warm start"
        elif kind == "eval" and (kind, measure) in found:
            section, chart, label = "Line-ups", measure, lineup
        elif kind == "train" and name in (*timers, "seconds"):
            section, chart, label = "Time and memory", "seconds per step", name.rpartition("_")[0] or "all"
        elif name in ("seconds", "memory_gib"):
            section, chart = "Time and memory", "seconds per validation" if name == "seconds" else "peak memory, GiB"
        elif name in LEARNING:
            section = "Learning"
        elif name in DETAILS or name.endswith(("_cut_off_share", "_baseline", "reward_error")):
            section = "Details"
        finite = [point for point in points if isfinite(point[1])]
        stretches = chunks(finite, min(len(finite) // 5, 80)) if kind != "eval" and len(finite) >= 50 else []
        yield {
            "section": section,
            "chart": chart,
            "label": label,
            "dots": kind == "eval",
            "points": rounded(extremes(finite)),
            "trend": rounded([(mean(part, 0), mean(part, 1)) for part in stretches]),
            "gaps": spread([step for step, value in points if not isfinite(value)], BUCKETS),
        }


def extremes(points: Sequence[Point]) -> Sequence[Point]:
    """The ends, and the lowest and highest point of each bucket, so that no spike is lost."""
    if len(points) <= 2 * BUCKETS:
        return points
    kept = {pick(bucket, key=itemgetter(1)) for bucket in chunks(points, BUCKETS) for pick in (min, max)}
    return sorted({points[0], *kept, points[-1]})


def mean(points: Sequence[Point], axis: int) -> float:
    return sum(point[axis] / len(points) for point in points)  # divided first, so that the sum stays finite


def rounded(points: Sequence[Point]) -> list[Point]:
    return [(round(step), float(f"{value:.6g}")) for step, value in points]


def time_spent(rows: Sequence[Row], timers: Sequence[str]) -> list[tuple[str, float]]:
    def total(kind: str, name: str) -> float:
        return float(sum(row[name] for row in rows if row["kind"] == kind and isfinite(row.get(name, float("nan")))))

    parts = [(timer.removesuffix("_seconds"), total("train", timer)) for timer in timers]
    rest = total("train", "seconds") - sum(seconds for _, seconds in parts)
    return [part for part in [*parts, ("validation", total("eval", "seconds")), ("other", rest)] if part[1] > 0]


def warnings(rows: Sequence[Row]) -> list[tuple[int, str]]:
    """The run's own, and one for each metric that was ever NaN or infinite."""
    said = [(row["step"], str(row.get("text"))) for row in rows if row["kind"] == "warning"]
    broken = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if isinstance(value, float) and not isfinite(value):
                broken[f"{name} ({row['kind']})"].append(row["step"])
    noticed = [(steps[0], f"{name} is not finite; rows affected: {len(steps)}") for name, steps in broken.items()]
    return sorted(said + noticed, key=itemgetter(0))
