"""A grid task, its statistics and its difficulty."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from sparring.judge.pairs import Pairs, grid_shape

LARGEST_ARC_GRID = 30 * 30

LONG_PROGRAM = 100
"""A known solution with fewer characters than this lowers a task's difficulty in proportion."""


@dataclass(frozen=True)
class GridStatistics:
    pairs: int
    examples: int
    max_height: int
    max_width: int
    mean_cells: float
    """Of an input grid."""
    colours: int
    """How many of the ten occur."""
    same_shape: bool
    """Whether every output has the shape of its input."""


@dataclass(frozen=True, eq=False)
class GridTask:
    id: str
    load: Callable[[], Pairs] = field(repr=False)
    examples: int
    """How many of the leading pairs a prompt may show."""
    references: tuple[str, ...] = ()
    """Programs that are known to be right."""
    category: str = ""

    @cached_property
    def pairs(self) -> Pairs:
        return self.load()

    @property
    def digest(self) -> str:
        return self.pairs.digest

    @cached_property
    def statistics(self) -> GridStatistics:
        inputs, outputs = ([*map(grid_shape, grids)] for grids in (self.pairs.inputs, self.pairs.outputs))
        heights, widths = zip(*inputs, *outputs, strict=True)
        cells = "".join(self.pairs.inputs + self.pairs.outputs)
        return GridStatistics(
            pairs=len(self.pairs),
            examples=self.examples,
            max_height=max(heights),
            max_width=max(widths),
            mean_cells=fmean(height * width for height, width in inputs),
            colours=sum(digit in cells for digit in "0123456789"),
            same_shape=inputs == outputs,
        )

    @cached_property
    def difficulty(self) -> float:
        """From 0 to 1: a guess at how long a program the task needs, from its examples alone.

        Long programs go with large inputs, and with outputs whose rows and columns do not repeat.
        """
        cells = fmean(math.prod(grid_shape(grid)) for grid in self.pairs.inputs[: self.examples])
        detail = fmean(map(_detail, self.pairs.outputs[: self.examples]))
        guess = min(1.0, math.log(cells**2 * detail, LARGEST_ARC_GRID**3))
        return guess * min([LONG_PROGRAM, *map(len, self.references)]) / LONG_PROGRAM


def _detail(grid: str) -> int:
    """The cells that are left without repeated rows and columns."""
    rows = set(grid.split())
    return len(rows) * len(set(zip(*rows, strict=True)))
