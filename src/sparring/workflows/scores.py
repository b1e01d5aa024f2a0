"""Turns episodes into numbers: means for the log, and paired differences between two evaluations."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from sparring.errors import require
from sparring.rollout.driver import Episode, Rollout
from sparring.workflows.intervals import Estimate, Z, change, level, pass_at

Scores = Mapping[str, Mapping[str, float]]  # by task id, then by measure


def measures(episode: Episode) -> dict[str, float]:
    outcome = episode.outcome
    earned = {seat: mean_of(outcome.rewards[seat]) for seat in episode.learners if seat in outcome.rewards}
    return (
        ({"reward": fmean(earned.values())} if earned else {})
        | ({f"{seat}_reward": reward for seat, reward in earned.items()} if len(episode.learners) > 1 else {})
        | ({} if outcome.success is None else {"success_rate": float(outcome.success)})
        | dict(outcome.metrics)
    )


def mean_of(reward: float | Sequence[float]) -> float:
    return fmean(reward or [0.0]) if isinstance(reward, Sequence) else float(reward)


def pooled(episodes: Sequence[Episode]) -> dict[str, float]:
    """The means over all episodes, and then, named as LINEUP/MEASURE, those of each line-up."""
    rows = [(episode.lineup, measures(episode)) for episode in episodes]
    apart = ({f"{lineup}/{name}": value for name, value in row.items()} for lineup, row in rows if lineup)
    return means(row for _, row in rows) | means(apart)


def by_task(rollout: Rollout) -> Scores:
    tasks: dict[str, list[Episode]] = {}
    for episode in rollout.episodes:
        tasks.setdefault(episode.task.id, []).append(episode)
    return {task: pooled(episodes) | passes(episodes) for task, episodes in tasks.items()}


def passes(episodes: Sequence[Episode]) -> dict[str, float]:
    """pass@k of several attempts at one task, for round numbers and for all of them. pass@1 is the success rate."""
    results = [e.outcome.success for e in episodes if e.outcome.success is not None and not e.lineup]
    sizes = sorted({*(k for k in (2, 5, 10, 20, 50, 100) if k < len(results)), len(results)} - {0, 1})
    return {f"pass@{k}": pass_at(k, len(results), sum(results)) for k in sizes}


def success_by_task(rollout: Rollout) -> dict[str, float]:
    return means({e.task.id: e.outcome.success} for e in rollout.episodes if e.outcome.success is not None)


def means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each measure's mean over the rows that have it."""
    columns: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row.items():
            columns.setdefault(name, []).append(value)
    return {name: fmean(values) for name, values in columns.items()}


def summarise(rollout: Rollout) -> dict[str, float]:
    require(rollout.episodes, f"no episode could be played: {next(iter(rollout.skipped.values()), '')}")
    turns = (turn for e in rollout.episodes for turn in e.turns if not e.lineup or turn.seat in e.learners)
    cut_off = means({f"{turn.seat}_cut_off_share": turn.completion.cut_off} for turn in turns)
    counts = {"episodes": len(rollout.episodes), "skipped": len(rollout.skipped)}
    return pooled(rollout.episodes) | cut_off | counts


def levels(scores: Scores) -> dict[str, Estimate]:
    return {name: level(name, [row[name] for row in scores.values() if name in row]) for name in means(scores.values())}


def reward_error(scores: Scores) -> dict[str, float]:
    """The standard error over tasks, widened for few of them as Student's interval is."""
    rewards = [row["reward"] for row in scores.values() if "reward" in row]
    reward = level("reward", rewards) if rewards else None
    return {"reward_error": (reward.interval[1] - reward.mean) / Z} if reward and reward.interval else {}


def paired_changes(before: Scores, after: Scores) -> dict[str, Estimate]:
    changes = {}
    for name in means(after.values()):
        if tasks := [task for task in after if name in after[task] and name in before.get(task, {})]:
            changes[name] = change(name, *([scores[task][name] for task in tasks] for scores in (before, after)))
    return changes
