"""Puts the runs' data, the styles and the scripts into one file."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from sparring.errors import UsageError, require
from sparring.paths import replacing
from sparring.runs.folder import EPISODES, METRICS, RunFolder
from sparring.runs.logs import rows_in
from sparring.runs.report.curves import curves, time_spent, warnings
from sparring.runs.report.episodes import read_episodes, success_table

EPISODE_BYTES = 3_000_000  # for the whole page


class Grid(NamedTuple):
    """A table of text, to stand at the top of the page."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def write_report(runs: Sequence[RunFolder], out: Path, grids: Sequence[Grid] = ()) -> None:
    """Writes one self-contained page that compares the runs. A reader sees the old page or the new, never a part."""
    require(runs, "a report needs at least one run folder")
    require(out.suffix.lower() in (".html", ".htm"), f"the report's name must end in .html, unlike {out}")
    folders = {run.path.resolve(): run for run in runs}
    common = os.path.commonpath([path.parent for path in folders])
    budget = EPISODE_BYTES // len(folders)
    data = [describe(run, str(path.relative_to(common)), budget) for path, run in folders.items()]
    here = Path(__file__).parent
    page = Template((here / "page.html").read_text("utf-8")).substitute(
        style=(here / "page.css").read_text("utf-8"),
        script="".join((here / f"{name}.js").read_text("utf-8") for name in ("charts", "episodes", "page")),
        data=embedded(data),
        grids=embedded(grids),
    )
    try:
        with replacing(out) as draft:
            draft.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write the report {out}: {error.strerror}") from error


def embedded(data: object) -> str:
    """Without a "<", no text can close the script element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def describe(run: RunFolder, name: str, budget: int) -> dict[str, Any]:
    import yaml  # slow to import, and not every reader of runs needs it

    game = str(run.identity().get("game"))
    try:
        config = dict(yaml.safe_load(run.config.read_bytes()))
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"{run.config} is damaged: {error}") from error
    rows = [row for row, _ in rows_in(run.path / METRICS)]
    steps = [row for row in rows if row["kind"] == "train"]
    # Known by name, as a game's own metric may end in _seconds too.
    timers = [f"{part}_seconds" for part in (*config.get("seats", ()), "judge", "learner")]
    episodes, validation = read_episodes(run.path / EPISODES, budget)
    played = [(f"step {row['step']}", row.get("success_by_task", {})) for row in steps]
    return {
        "name": name,
        "game": game,
        "step": steps[-1]["step"] if steps else 0,
        "settings": {"game": game} | dict(flattened(config)),
        "lines": list(curves(rows, timers)),
        "time": time_spent(rows, timers),
        "warnings": warnings(rows),
        "success": {"eval": success_table(validation), "train": success_table(played)},
        "episodes": episodes,
    }


def flattened(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, default=str)
