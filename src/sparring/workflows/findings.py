"""What a study's runs show: means and intervals over repeats, trends along the grid, and transfer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise
from statistics import fmean, stdev
from typing import Any

from sparring.runs.folder import EPISODES, METRICS
from sparring.runs.report import Grid
from sparring.tasks.selection import category
from sparring.tasks.splits import Splits
from sparring.workflows import display
from sparring.workflows.intervals import Estimate, is_rate, student
from sparring.workflows.scores import means
from sparring.workflows.study import Trial

Measures = dict[str, float]
TABLES = {
    "Validation after the last step": ("reward", "success_rate", "reward_gain"),
    "Paired with the first variant": ("lead_in_reward", "lead_in_success_rate"),
    "Training": ("train_reward", "entropy_change", "steps_to_threshold", "seconds", "rate_halvings"),
    "Transfer": ("trained_category_rate", "held_out_category_rate", "similarity_correlation"),
}


def measure(trial: Trial, threshold: float | None) -> Measures:
    rows = list(trial.folder.rows(METRICS))
    steps, checks = ([row for row in rows if row["kind"] == kind] for kind in ("train", "eval"))
    found: Measures = {name: checks[-1][name] for name in ("reward", "success_rate") if name in checks[-1]}
    if "reward" in found:
        found["reward_gain"] = found["reward"] - checks[0]["reward"]
        if threshold is not None and (reached := [row["step"] for row in checks if row["reward"] >= threshold]):
            found["steps_to_threshold"] = reached[0]
    if setbacks := trial.folder.setbacks():
        found["rate_halvings"] = len(setbacks)
    if steps := [row for row in steps if "entropy" in row]:
        tenth = max(1, len(steps) // 10)
        early, late = steps[:tenth], steps[-tenth:]
        found["train_reward"] = fmean(row["reward"] for row in late)
        found["entropy_change"] = fmean(row["entropy"] for row in late) - fmean(row["entropy"] for row in early)
        found["seconds"] = sum(row["seconds"] for row in steps)
    return found | (
        transfer(trial, checks[-1]["stage"], trial.experiment.splits())
        if trial.experiment.settings.data.hold_out
        else {}
    )


def transfer(trial: Trial, stage: str, splits: Splits[Any]) -> Measures:
    """Success in and outside the trained categories, and whether it goes with a task's likeness to the trained ones."""
    episodes = (row for row in trial.folder.rows(EPISODES) if row.get("stage") == stage)
    success = means({row["task_id"]: row["success"]} for row in episodes if row.get("success") is not None)
    played = [task for task in splits.validation if task.id in success]
    held_out = [task for task in played if category(task) in trial.experiment.settings.data.hold_out]
    found = means({f"{'held_out' if t in held_out else 'trained'}_category_rate": success[t.id]} for t in played)
    trained = {_token_pairs(task) for task in splits.train}
    nearest = [
        max(len(own & other) / max(1, len(own | other)) for other in trained) for own in map(_token_pairs, held_out)
    ]
    correlation = rank_correlation(nearest, [success[task.id] for task in held_out])
    return found | ({"similarity_correlation": correlation[0]} if correlation else {})


def _token_pairs(task: Any) -> frozenset[tuple[str, str]]:
    solution = getattr(task, "reference", None) or next(iter(getattr(task, "references", ())), "")
    return frozenset(pairwise(re.findall(r"\w+|\S", solution)))


def rank_correlation(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, float] | None:
    """Spearman's, with its p-value by permutation. None if either side does not vary."""
    from scipy.stats import permutation_test, spearmanr

    if len(set(xs)) < 2 or len(set(ys)) < 2:
        return None
    test = permutation_test([xs], lambda x: spearmanr(x, ys)[0], permutation_type="pairings", n_resamples=999, rng=0)
    return float(test.statistic), float(test.pvalue)


def summarise(trials: Sequence[Trial], results: Mapping[tuple[str, str], Measures]) -> list[dict[str, Any]]:
    """A row for each arm. `results` are by arm and repeat, and lack the runs that failed."""
    rows = []
    for arm in dict.fromkeys(trial.arm for trial in trials):
        own = [trial for trial in trials if trial.arm == arm]
        runs = {t.repeat: dict(results[arm, t.repeat]) for t in own if (arm, t.repeat) in results}
        first = next(trial for trial in trials if trial.point == own[0].point)
        if first.arm == arm:  # it is of the first variant itself
            first = trials[0]
        # Other rules can mean another reward for the same play.
        compared = ("reward", "success_rate") if first.experiment.game == own[0].experiment.game else ("success_rate",)
        for repeat, run in runs.items() if arm != first.arm else ():
            theirs = results.get((first.arm, repeat), {})
            run |= {f"lead_in_{name}": run[name] - theirs[name] for name in compared if name in run and name in theirs}
        columns = {name: [run[name] for run in runs.values() if name in run] for name in means(runs.values())}
        estimates = {
            name: asdict(_over_runs(name, values))
            | {"deviation": stdev(values) if values[1:] else None, "runs": len(values)}
            for name, values in columns.items()
        }
        failed = [str(t.folder.path) for t in own if t.repeat not in runs]
        rows.append({"variant": arm, "grid": dict(own[0].point), "runs": runs, "failed": failed, **estimates})
    return rows


def _over_runs(name: str, values: Sequence[float]) -> Estimate:
    estimate = student(values)
    return estimate.within(-1 if name.startswith("lead") else 0, 1) if is_rate(name) else estimate


def grids(rows: Sequence[Mapping[str, Any]]) -> Iterator[Grid]:
    def cell(name: str, row: Mapping[str, Any]) -> str:
        if not (value := row.get(name)):
            return ""
        missing = f", in {value['runs']} runs" if value["runs"] < len(row["runs"]) else ""
        return display.estimate(name, Estimate(value["mean"], value["interval"])) + missing

    for title, wanted in TABLES.items():
        if names := [name for name in wanted if any(name in row for row in rows)]:
            done = [f"{len(row['runs'])}/{len(row['runs']) + len(row['failed'])}" for row in rows]
            lines = [
                [row["variant"], n, *(cell(name, row) for name in names)] for row, n in zip(rows, done, strict=True)
            ]
            yield Grid(f"{title}: means, with 95% intervals over runs", ["", "runs", *map(display.label, names)], lines)
    if lines := list(_trends(rows)):
        yield Grid("Trends along the grid", ["setting", "measure", "rank correlation", "p"], lines)


def _trends(rows: Sequence[Mapping[str, Any]]) -> Iterator[list[str]]:
    for key in rows[0]["grid"]:
        numeric = [row for row in rows if isinstance(row["grid"][key], int | float)]
        for name in ("train_reward", "reward"):
            pairs = [(row["grid"][key], run[name]) for row in numeric for run in row["runs"].values() if name in run]
            if found := rank_correlation([x for x, _ in pairs], [y for _, y in pairs]):
                yield [key, display.label(name), f"{found[0]:+.2f}", f"{found[1]:.3f}"]
