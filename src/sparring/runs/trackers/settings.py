"""Which trackers a run reports to."""

import re
from dataclasses import dataclass
from importlib.util import find_spec

from sparring.errors import require


@dataclass(frozen=True)
class TrackerSettings:
    """Experiment trackers. Each gets the settings, the metrics, the warnings and a sample of the logged episodes."""

    wandb: bool = False
    """Report to Weights & Biases."""
    clearml: bool = False
    """Report to ClearML."""
    tensorboard: bool = False
    """Write TensorBoard's event files into the run folder."""
    project: str = "sparring"
    """The project in Weights & Biases and ClearML."""
    name: str | None = None
    """The run's name there. By default its folder's, or in a study its variant and seed."""
    offline: bool = False
    """Contact no server, and keep the reports in the run folder for a later upload."""

    def __post_init__(self) -> None:
        require(self.project.strip(), "project must not be empty")
        require(
            not self.wandb or re.fullmatch(r"[^/\\#?%:]{1,128}", self.project),
            "for Weights & Biases, project must have at most 128 characters, and none of / \\ # ? % :",
        )

    @property
    def names(self) -> list[str]:
        """Of those that are on. A tracker, its module and its extra share a name."""
        return [name for name in ("wandb", "clearml", "tensorboard") if getattr(self, name)]

    def require_installed(self) -> None:
        for name in self.names:
            spec = find_spec(name)  # a folder of logs with the client's name is found too, but has no origin
            require(spec and spec.origin, f'track.{name} needs its client; install it with: pip install ".[{name}]"')
