"""Chooses each step's tasks, favouring those that the policy can learn from."""

from collections.abc import Sequence
from random import Random

DECAY = 0.2


class Draw:
    """Every task starts at full weight, loses weight each time it gives no signal, and regains it all when it does."""

    def __init__(self, floor: float) -> None:
        self._floor = floor
        self.weights: dict[str, float] = {}

    def choose[T](self, tasks: Sequence[tuple[str, T]], count: int, random: Random) -> list[T]:
        """Up to `count` different tasks, given with their ids."""
        # The first arrivals of an exponential race are a weighted sample without replacement.
        arrivals = sorted(tasks, key=lambda task: random.expovariate(self.weights.get(task[0], 1.0)))
        return [task for _, task in arrivals[:count]]

    def record(self, task_id: str, signal: bool) -> None:
        self.weights[task_id] = 1.0 if signal else max(self._floor, self.weights.get(task_id, 1.0) * DECAY)
