"""The interface that every game implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, Protocol

from sparring.errors import UsageError
from sparring.rollout.players import Prompt, Script, Seat
from sparring.rollout.table import Table
from sparring.tasks.splits import Splits


class Task(Protocol):
    @property
    def id(self) -> str: ...


def digest(task: Task) -> str:
    """What the solution store knows a task by: a hash of its tests if it has one, else its id."""
    return getattr(task, "digest", task.id)


@dataclass(frozen=True)
class Outcome:
    rewards: Mapping[str, float | Sequence[float]]
    """By seat. Every seat that the policy played needs one, or a list with one for each of its answers."""
    success: bool | None
    """None for an episode of evaluation that only measures something. It needs no rewards."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Averaged over episodes, and logged."""
    shown: Mapping[str, str] = field(default_factory=dict)
    """The episode for a reader, as labelled texts."""
    solution: str | None = None
    """A program that the episode has verified. It goes to the solution store, and the shortest is replayed."""
    program: str | None = None
    """The episode's answer, right or wrong, as `sparring judge` reads it. `eval --out` writes it."""


class Game[TaskT: Task](ABC):
    """A game is a dataclass. Its fields become the settings `--game.*`."""

    seats: ClassVar[Mapping[str, Seat]]
    """Each seat with its default player. These become the settings `--seats.NAME.*`."""
    scripts: ClassVar[Mapping[str, Script]] = {}
    """Players without a model, by name. Evaluation puts the policy in each of its seats against each of them."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings whose default differs for this game, by their dotted names."""

    @abstractmethod
    def load_tasks(self, source: str, seed: int) -> Splits[TaskT]:
        """`source` is the user's `--tasks`."""

    @abstractmethod
    async def play(self, task: TaskT, table: Table) -> Outcome:
        """Plays one episode. It may await only the table."""

    def posted_task(self, name: str, data: bytes) -> TaskT:
        """The task in the body of a request to `serve`, with `name` as its id. Raises `UsageError` if there is none."""
        raise UsageError("this game plays no posted tasks")

    def seating(self, seats: Mapping[str, Seat]) -> Mapping[str, Seat]:
        """The seats that the user set, changed or refused as the game's own settings require."""
        return seats

    def demonstrations(self, task: TaskT, random: Random) -> Sequence[tuple[Prompt, str]]:
        """Prompts with answers for the policy to imitate in a warm start."""
        return ()

    def lessons(self, task: TaskT, solution: str) -> Sequence[tuple[Prompt, str]]:
        """The same for a solution that was found or stored, for the warm start and for replay."""
        return ()

    def source_text(self, source: bytes) -> str:
        """A stored solution as a model would write it. Raises `ValueError` or `SyntaxError` if it cannot."""
        return source.decode()

    def curriculum(self, tasks: Sequence[TaskT]) -> Sequence[Sequence[TaskT]]:
        """The train tasks in rungs, from easy to hard."""
        return [tasks]
