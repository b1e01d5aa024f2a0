"""The processes that share a run. All hold the same state; each does its share of the work, and gets every result.

This class is the single process. `learn.distributed` has the one for several.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sparring.sequences import divide


def launched() -> bool:
    """Whether torchrun has started this process beside others."""
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


class Ranks:
    rank, count = 0, 1
    local_rank, local_count = 0, 1
    """The same among the ranks of this machine."""

    def broadcast[T](self, message: T) -> T:
        """What rank 0 gave."""
        return message

    def gather[T](self, part: T) -> list[T]:
        """What each rank gave."""
        return [part]

    def sum_gradients(self, weights: Iterable[Any]) -> None:
        """A sum and not a mean: each rank has already divided its loss by the tokens of all ranks."""

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """A run of neighbours, as these share their prompts. It may be empty."""
        return divide(items, self.count)[self.rank]

    def map[T, R](self, work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
        return [result for part in self.gather(work(self.share(items))) for result in part]

    def total(self, terms: Mapping[str, float]) -> dict[str, float]:
        parts = self.gather(terms)
        return {name: sum(part[name] for part in parts) for name in terms}


ALONE = Ranks()
