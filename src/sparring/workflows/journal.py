"""Where a run's rows go: its logs, the trackers and the report, with a warning when they look wrong."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sparring.runs.alarms import Alarms
from sparring.runs.folder import EPISODES, METRICS, RunFolder
from sparring.runs.report import LiveReport
from sparring.runs.trackers import Trackers
from sparring.workflows import display
from sparring.workflows.settings import Experiment


@dataclass(frozen=True)
class Journal:
    folder: RunFolder
    trackers: Trackers
    alarms: Alarms
    report: LiveReport

    def metrics(self, row: Mapping[str, Any]) -> None:
        self.folder.append(METRICS, [row])
        self.trackers.metrics(row)
        for text in self.alarms.check(row):
            self.warn(row["step"], text)
        self.report.refresh()

    def warn(self, step: int, text: str) -> None:
        display.say(f"Warning: {text}")
        self.metrics({"kind": "warning", "step": step, "text": text})

    def episodes(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self.folder.append(EPISODES, rows)
        self.trackers.episodes(rows)


@contextmanager
def open_journal(experiment: Experiment, folder: RunFolder) -> Iterator[Journal]:
    """After the logs have been rewound to the checkpoint."""
    # An answer of one token is always cut off, and is meant to be.
    alarms = Alarms([name for name, seat in experiment.seats.items() if seat.max_tokens > 1])
    for row in folder.rows(METRICS):
        alarms.check(row)
    report = LiveReport(folder)
    with Trackers(experiment.settings.track, folder, display.say) as trackers:
        try:
            yield Journal(folder, trackers, alarms, report)
        finally:
            report.refresh(force=True)
