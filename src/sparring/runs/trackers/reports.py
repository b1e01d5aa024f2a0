"""Turns rows of the run's logs into what every tracker can show: numbers, a table of plain text, or a warning."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sparring.runs.text import clipped, figures
from sparring.sequences import chunks

SAMPLES = 32


class Report(NamedTuple):
    section: str
    step: int
    numbers: Mapping[str, float]
    table: Sequence[Sequence[str]] = ()
    """Headings first."""
    warning: str = ""


def from_metrics(row: Mapping[str, Any]) -> Report:
    numbers = {name: value for name, value in row.items() if isinstance(value, int | float) and name != "step"}
    return Report(section(row), row["step"], numbers, warning=row["text"] if row["kind"] == "warning" else "")


def from_episodes(rows: Sequence[Mapping[str, Any]]) -> Report:
    """The sample is evenly spaced, so every validation shows the same tasks."""
    sample = [columns(chunk[0]) for chunk in chunks(rows, SAMPLES)]
    headings = list(dict.fromkeys(name for row in sample for name in row))
    cells = [[cell(row.get(name)) for name in headings] for row in sample]
    return Report(section(rows[0]), rows[0]["step"], {}, [headings, *cells])


def section(row: Mapping[str, Any]) -> str:
    """The validation after a warm start stands apart, as it would overwrite the untrained model's at step 0."""
    return "warm_start_eval" if row.get("stage") == "warm start" else str(row["kind"])


def columns(row: Mapping[str, Any]) -> dict[str, Any]:
    own = {name: row[name] for name in ("task_id", "attempt", "lineup", "success", "skipped") if name in row}
    own |= {f"{seat}_reward": reward for seat, reward in row.get("rewards", {}).items()}
    return own | {f"{name} (shown)" if name in own else name: text for name, text in row.get("shown", {}).items()}


def cell(value: object) -> str:
    return "" if value is None else clipped(figures(value))
