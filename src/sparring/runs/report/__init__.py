"""The HTML report. Python reduces each run to bounded JSON, and the page's own script draws it."""

from sparring.runs.report.live import LiveReport
from sparring.runs.report.page import Grid, write_report

__all__ = ["Grid", "LiveReport", "write_report"]
