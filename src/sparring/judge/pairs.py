"""Grids, and a task's input and output grids in the one compact form in which they are kept, sent and compared."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

Grid = list[list[int]]


def grid_text(grid: Iterable[Iterable[int]]) -> str:
    """One digit a cell, a row a line."""
    return "\n".join(["".join(map(str, row)) for row in grid])


def parse_grid(text: str) -> Grid:
    """The inverse of `grid_text`."""
    return [list(map(int, row)) for row in text.split("\n")]


def grid_shape(text: str) -> tuple[int, int]:
    """Height and width."""
    width = text.find("\n")
    return (1, len(text)) if width < 0 else ((len(text) + 1) // (width + 1), width)


@dataclass(frozen=True)
class Pairs:
    """Grids as `grid_text`, in the order in which a program meets them. Compared and hashed by digest."""

    inputs: tuple[str, ...] = field(compare=False, repr=False)
    outputs: tuple[str, ...] = field(compare=False, repr=False)
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        if len(self.inputs) != len(self.outputs):
            raise ValueError(f"{len(self.inputs)} inputs cannot be paired with {len(self.outputs)} outputs")
        content = " ".join(self.inputs + self.outputs).encode()
        object.__setattr__(self, "digest", hashlib.sha256(content).hexdigest())

    @classmethod
    def of(cls, pairs: Sequence[tuple[Grid, Grid]]) -> Self:
        """From (input, output) grids, which must be rectangles of digits."""
        return cls(tuple(grid_text(pair[0]) for pair in pairs), tuple(grid_text(pair[1]) for pair in pairs))

    def __len__(self) -> int:
        return len(self.inputs)

    def select(self, indices: Iterable[int]) -> "Pairs":
        chosen = list(indices)
        return Pairs(tuple(self.inputs[i] for i in chosen), tuple(self.outputs[i] for i in chosen))

    def grids(self, index: int) -> tuple[Grid, Grid]:
        return parse_grid(self.inputs[index]), parse_grid(self.outputs[index])
