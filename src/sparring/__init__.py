"""Reinforcement learning for code models, with rewards from running their code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparring.api import evaluate, resume, train
    from sparring.errors import UsageError
    from sparring.rollout.game import Game, Outcome
    from sparring.rollout.players import Completion, Prompt, Seat
    from sparring.rollout.table import Table
    from sparring.tasks.splits import Splits

__all__ = [
    "Completion",
    "Game",
    "Outcome",
    "Prompt",
    "Seat",
    "Splits",
    "Table",
    "UsageError",
    "evaluate",
    "resume",
    "train",
]
_HOMES = ("errors", "tasks.splits", "rollout.players", "rollout.table", "rollout.game", "api")


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the sandbox's fork server, which imports this package, stays small."""
    for part in _HOMES if name in __all__ else ():
        if hasattr(home := import_module(f"sparring.{part}"), name):
            return getattr(home, name)
    raise AttributeError(f"module 'sparring' has no attribute {name!r}")
