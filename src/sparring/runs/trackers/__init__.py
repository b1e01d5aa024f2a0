"""Weights & Biases, ClearML and TensorBoard. Each client runs in a process of its own, where it cannot hurt the run."""

from sparring.runs.trackers.feed import Trackers
from sparring.runs.trackers.settings import TrackerSettings

__all__ = ["TrackerSettings", "Trackers"]
