"""The interface that every game implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from sparring.rollout.players import Prompt, Seat
from sparring.rollout.table import Table
from sparring.tasks.splits import Splits


class Task(Protocol):
    @property
    def id(self) -> str: ...


TaskT = TypeVar("TaskT", bound=Task)


@dataclass(frozen=True)
class Outcome:
    rewards: Mapping[str, float]
    """By seat. Every seat that the policy played needs one."""
    success: bool
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Averaged over episodes, and logged."""
    shown: Mapping[str, str] = field(default_factory=dict)
    """The episode for a reader, as labelled texts."""


class Game(ABC, Generic[TaskT]):
    """A game is a dataclass. Its fields become the settings `--game.*`."""

    seats: ClassVar[Mapping[str, Seat]]
    """Each seat with its default player. These become the settings `--seats.NAME.*`."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings whose default differs for this game, by their dotted names."""

    @abstractmethod
    def load_tasks(self, source: str, seed: int) -> Splits[TaskT]:
        """`source` is the user's `--tasks`."""

    @abstractmethod
    async def play(self, task: TaskT, table: Table) -> Outcome:
        """Plays one episode. It may await only the table."""

    def demonstrations(self, task: TaskT, random: Random) -> Sequence[tuple[Prompt, str]]:
        """Prompts with answers for the policy to imitate in a warm start."""
        return ()
