"""A study: variants of one experiment, each repeated over seeds and folds."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from sparring.errors import require
from sparring.runs.folder import RunFolder
from sparring.workflows.settings import Experiment

MAX_RUNS = 1000


@dataclass(frozen=True)
class Study:
    """What a study file holds."""

    game: str = ""
    preset: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    variants: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    folds: int | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        require(self.game, "game needs a value")
        require(self.seeds and len(set(self.seeds)) == len(self.seeds), "seeds must list one or more different seeds")
        require(self.folds is None or self.folds >= 2, "folds must be at least 2")
        require(all(self.grid.values()), "each setting of the grid needs at least one value")
        changes = [self.settings, self.grid, *filter(None, self.variants.values())]
        require(not any("seed" in change for change in changes), "list the seeds under seeds, and not as a setting")
        runs = prod(map(len, self.grid.values())) * max(1, len(self.variants)) * len(self.seeds) * (self.folds or 1)
        require(runs <= MAX_RUNS, f"it has {runs:,} runs, and a study may have {MAX_RUNS:,}")
        names = [slug(name) for name, _, _ in self.arms()]
        require(len(set(names)) == len(names), "two variants have the same name, but for case and punctuation")

    def arms(self) -> Iterator[tuple[str, Mapping[str, Any], Mapping[str, Any]]]:
        """Each variant at each point of the grid: its name, the variant's settings and the point."""
        for variant, settings in (self.variants or {"": None}).items():
            for values in product(*self.grid.values()):
                point = dict(zip(self.grid, values, strict=True))
                parts = [str(variant), *(f"{key.rpartition('.')[2]} {value}" for key, value in point.items())]
                yield ", ".join(filter(None, parts)) or "base", settings or {}, point

    def repeats(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        for seed in self.seeds:
            if not self.folds:
                yield f"seed-{seed}", {"seed": seed}
            for fold in range(self.folds or 0):
                yield f"seed-{seed}-fold-{fold}", {"seed": seed, "data": {"folds": self.folds, "fold": fold}}


@dataclass(frozen=True)
class Trial:
    """One run of a study."""

    arm: str
    point: Mapping[str, Any]
    repeat: str
    experiment: Experiment
    folder: RunFolder

    @property
    def log(self) -> Path:
        return self.folder.path.with_suffix(".log")

    @property
    def finished(self) -> bool:
        return self.experiment.finished_in(self.folder)


def slug(name: str) -> str:
    """As a folder's name."""
    return re.sub(r"\W+", "-", re.sub(r"(?<!\w)-(?=\d)", "minus-", name.lower())).strip("-")[-150:] or "_"
