"""Turns episodes into numbers: means for the log, and paired differences between two evaluations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, stdev

from sparring.errors import require
from sparring.rollout.driver import Episode, Rollout

Scores = Mapping[str, Mapping[str, float]]  # by task id, then by measure


def measures(episode: Episode) -> dict[str, float]:
    outcome = episode.outcome
    rewards = [outcome.rewards[seat] for seat in episode.policy_seats]
    return {"reward": fmean(rewards or [0.0]), "success_rate": float(outcome.success), **outcome.metrics}


def by_task(rollout: Rollout) -> Scores:
    return {episode.task.id: measures(episode) for episode in rollout.episodes}


def success_by_task(rollout: Rollout) -> dict[str, float]:
    return means({episode.task.id: episode.outcome.success} for episode in rollout.episodes)


def means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each measure's mean over the rows that have it."""
    columns: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row.items():
            columns.setdefault(name, []).append(value)
    return {name: fmean(values) for name, values in columns.items()}


def summarise(rollout: Rollout) -> dict[str, float]:
    require(rollout.episodes, f"no episode could be played: {next(iter(rollout.skipped.values()), '')}")
    turns = (turn for episode in rollout.episodes for turn in episode.turns)
    cut_off = means({f"{turn.seat}_cut_off_share": turn.completion.cut_off} for turn in turns)
    counts = {"episodes": len(rollout.episodes), "skipped": len(rollout.skipped)}
    return means(map(measures, rollout.episodes)) | cut_off | counts


@dataclass(frozen=True)
class Change:
    mean: float
    interval: tuple[float, float] | None
    """Student's 95% interval over tasks. None for a single task."""


def paired_changes(before: Scores, after: Scores) -> dict[str, Change]:
    from scipy.special import stdtrit  # slow to import, and the display imports this module

    changes = {}
    for name in means(after.values()):
        pairs = ((before.get(task, {}), scores) for task, scores in after.items())
        if differences := [new[name] - old[name] for old, new in pairs if name in old and name in new]:
            mean, count = fmean(differences), len(differences)
            margin = float(stdtrit(count - 1, 0.975)) * stdev(differences) / count**0.5 if count > 1 else None
            changes[name] = Change(mean, None if margin is None else (mean - margin, mean + margin))
    return changes
