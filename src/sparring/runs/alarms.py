"""Warnings about a run that is going wrong. They follow from its metrics rows alone, so a log can be replayed."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from math import hypot, isfinite
from statistics import NormalDist, fmean, median
from typing import Any

WINDOW = 5  # steps
CHANCE = 0.01  # that noise makes one validation warn

Row = Mapping[str, Any]


class Alarms:
    def __init__(self, seats: Iterable[str] = ()) -> None:
        """`seats` are those whose answers are meant to end before `max_tokens`."""
        self._seats = tuple(seats)
        self._recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW))
        self._raised: set[str] = set()
        self._peak_entropy = 0.0
        self._best: Row | None = None
        self._validations = 0

    def check(self, row: Row) -> list[str]:
        """Takes every row, in order. Returns a warning for each condition that begins with this one."""
        if row["kind"] == "train":
            return [*self._ties(row), *self._entropy(row), *self._cut_off(row)]
        return list(self._validation(row)) if row["kind"] == "eval" else []

    def _window(self, row: Row, name: str) -> list[float]:
        """The latest values of a measure, once there are enough and if this row adds one."""
        if name not in row or not isfinite(row[name]):
            return []
        recent = self._recent[name]
        recent.append(row[name])
        return list(recent) if len(recent) == WINDOW else []

    def _begins(self, name: str, bad: bool, recovered: bool) -> bool:
        """Recovery asks for more than not being bad, so that a value that hovers at its limit warns once."""
        begins = bad and name not in self._raised
        if bad:
            self._raised.add(name)
        elif recovered:
            self._raised.discard(name)
        return begins

    def _ties(self, row: Row) -> Iterator[str]:
        if (shares := self._window(row, "tied_share")) and self._begins("ties", (s := fmean(shares)) >= 0.95, s < 0.7):
            advice = (
                "The tasks are mostly solved: try harder ones."
                if row.get("success_rate", 0) > 0.5
                else "Try easier tasks, a warm start, a larger rollout.group_size or a higher temperature."
            )
            yield f"Rewards tied in {s:.0%} of the last {WINDOW} steps' groups, so no attempt stands out. {advice}"

    def _entropy(self, row: Row) -> Iterator[str]:
        if values := self._window(row, "entropy"):
            entropy = median(values)
            self._peak_entropy = max(self._peak_entropy, entropy)
            limit = min(0.06, max(0.01, self._peak_entropy / 2))  # a model may be sure of itself from the start
            if self._begins("entropy", entropy < limit, entropy > 2 * limit):
                yield (
                    f"Entropy has collapsed to {entropy:.2g} nats a token, so the policy hardly explores. "
                    "Try a lower learn.learning_rate, or a higher learn.entropy_bonus or learn.beta."
                )

    def _cut_off(self, row: Row) -> Iterator[str]:
        for seat in self._seats:
            name = f"{seat}_cut_off_share"
            if (shares := self._window(row, name)) and self._begins(name, (s := fmean(shares)) > 0.5, s < 0.3):
                yield (
                    f"{s:.0%} of the answers of seat {seat} were cut off in the last {WINDOW} steps. "
                    f"Raise seats.{seat}.max_tokens, or look in episodes.jsonl for answers that ramble."
                )

    def _validation(self, row: Row) -> Iterator[str]:
        if "reward_error" not in row or not isfinite(row["reward"]):
            return
        best = self._best = row if self._best is None or row["reward"] > self._best["reward"] else self._best
        noise = hypot(best["reward_error"], row["reward_error"])
        fall = best["reward"] - row["reward"]
        errors = NormalDist().inv_cdf(1 - CHANCE / max(1, self._validations))  # the best of many is a lucky one
        self._validations += 1
        if self._begins("validation", fall > errors * noise, fall <= noise):
            yield (
                f"Validation reward fell from {best['reward']:.3g} ({best['stage']}) to {row['reward']:.3g}, more than "
                "chance explains. Try a lower learn.learning_rate, a higher learn.beta or more train tasks. "
                "The best checkpoint is kept."
            )
