"""A game's only view of the world: it asks seats and the judge, and waits while the driver batches its requests."""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal, cast

from sparring.errors import require
from sparring.judge.python import Judge, Submission, Verdict
from sparring.judge.suite import Suite
from sparring.rollout.players import Ask, Completion, Player, Prompt
from sparring.sandbox import Plan


@dataclass(frozen=True)
class Request:
    kind: Literal["answer", "likelihood", "run"]
    seat: str
    payloads: Sequence[Any]

    def __await__(self) -> Generator["Request", list[Any], list[Any]]:
        return (yield self)


@dataclass(frozen=True)
class Turn:
    seat: str
    completion: Completion


@dataclass(frozen=True)
class Room:
    """What all tables of a rollout share."""

    players: Mapping[str, Player]
    learners: tuple[str, ...]
    judge: Judge
    learning: bool
    seen: set[Hashable] = field(default_factory=set)


class Table:
    def __init__(self, room: Room, seed: str, attempt: int, best: str | None) -> None:
        self._players, self._judge, self._seen = room.players, room.judge, room.seen
        self._seed = f"{seed}/{attempt}"
        self.turns: list[Turn] = []
        self.random = Random(self._seed)
        """The episode's own source of chance, for a game to deal from."""
        self.deal = Random(seed)
        """Chance that is the same in all of a step's attempts at the task, so that they can be compared."""
        self.best = best
        """The shortest solution of the task so far. None in evaluation."""
        self.learning = room.learning
        """False in evaluation, where a game can save the work that only shapes the gradient."""
        self.learners = room.learners
        """The seats that the policy plays."""

    async def ask(self, seat: str, prompt: Prompt | str, *, state: Any = None) -> Completion:
        """A model reads the prompt, and a script the state."""
        return (await self._answers(seat, prompt, state, 1, varied=False))[0]

    async def sample(self, seat: str, prompt: Prompt | str, count: int, *, state: Any = None) -> list[Completion]:
        """Several answers at once, drawn at the seat's temperature even in evaluation."""
        return await self._answers(seat, prompt, state, count, varied=True)

    async def _answers(self, seat: str, prompt: Prompt | str, state: Any, count: int, varied: bool) -> list[Completion]:
        seeds = [Random(f"{self._seed}/{len(self.turns) + number}").getrandbits(63) for number in range(count)]
        asks = [Ask(Prompt(prompt) if isinstance(prompt, str) else prompt, seed, state, varied) for seed in seeds]
        completions = await Request("answer", self._known(seat), asks)
        self.turns += [Turn(seat, completion) for completion in completions]
        return completions

    async def likelihood(self, seat: str, prompt: Prompt, text: str) -> float:
        """The mean log-probability per token that the seat gives to `text` as the start of its answer."""
        return cast(float, (await Request("likelihood", self._known(seat), [(prompt, text)]))[0])

    async def check(self, code: str, tests: Suite, *, bind: bool = False) -> Verdict:
        """Runs the tests in the sandbox. With `bind`, the code's entry function may have any name."""
        return await self.run(self._judge.plan, Submission(code, tests, bind))

    async def run[Item: Hashable, T](self, plan: Callable[[Item], Plan[T]], item: Item) -> T:
        """Carries out `plan(item)` in the sandbox, once for all episodes that ask the same."""
        return cast(T, (await Request("run", "judge", [(plan, item)]))[0])

    def repeats(self, item: Hashable) -> bool:
        """Whether this was asked about an equal item before, in any episode of the same step or evaluation."""
        known = item in self._seen
        self._seen.add(item)
        return known

    @property
    def cpu_seconds(self) -> float:
        """The sandbox's limit."""
        return self._judge.sandbox.settings.cpu_seconds

    def count_tokens(self, seat: str, text: str) -> int:
        """How many tokens `text` is when that seat reads it."""
        return self._players[self._known(seat)].count_tokens(text)

    def _known(self, seat: str) -> str:
        require(seat in self._players, f"the game asked for the seat {seat!r}, but declares {list(self._players)}")
        return seat
