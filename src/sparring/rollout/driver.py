"""Plays many episodes in lockstep, so that their requests can be served in batches.

This is not asyncio: there a batch's members would depend on timing. Here each round steps every episode, in order,
until it waits, and a run repeats exactly.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from sparring.errors import require
from sparring.judge.python import Judge
from sparring.rollout.game import Game, Outcome, Task, digest
from sparring.rollout.players import Player, PromptTooLong
from sparring.rollout.table import Request, Table, Turn
from sparring.runs.store import Solution


@dataclass(frozen=True)
class Episode:
    task: Task
    attempt: int
    turns: Sequence[Turn]
    outcome: Outcome

    def __post_init__(self) -> None:
        require(isinstance(self.outcome, Outcome), f"a game's play() must return an Outcome, not {self.outcome!r}")
        for seat in self.policy_seats:
            reward = self.outcome.rewards.get(seat)
            require(
                reward is not None and math.isfinite(reward),
                f"the policy played the seat {seat!r}, which needs a finite reward, but the game gave {reward}",
            )

    @property
    def policy_seats(self) -> list[str]:
        return list(dict.fromkeys(turn.seat for turn in self.turns if turn.completion.tokens))


@dataclass
class Rollout:
    episodes: list[Episode] = field(default_factory=list)
    skipped: dict[tuple[str, int], str] = field(default_factory=dict)
    """Why, for each (task id, attempt) that could not be played."""
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Time spent by each seat and by the judge."""

    def solutions(self, origin: str) -> list[Solution]:
        found = [(episode.task, text) for episode in self.episodes if (text := episode.outcome.solution)]
        return [Solution(digest(task), task.id, text.encode(), origin=origin) for task, text in found]


@dataclass(frozen=True)
class Driver:
    game: Game[Any]
    players: Mapping[str, Player]
    judge: Judge

    def play(
        self, tasks: Sequence[Task], attempts: int, seed: str, *, learning: bool, best: Mapping[str, str] | None = None
    ) -> Rollout:
        """`best` holds the shortest solutions so far, by task id."""
        rollout, known = Rollout(), best or {}
        matches = [(task, attempt) for task in tasks for attempt in range(attempts)]
        tables = [
            Table(self.players, self.judge, f"{seed}/{task.id}", attempt, learning, known.get(task.id))
            for task, attempt in matches
        ]
        plays = [self.game.play(task, table) for (task, _), table in zip(matches, tables, strict=True)]
        outcomes: dict[int, Outcome] = {}
        replies: dict[int, Any] = dict.fromkeys(range(len(plays)))
        try:
            while replies:
                waiting = {}
                for index, reply in sorted(replies.items()):
                    resume = plays[index].throw if isinstance(reply, PromptTooLong) else plays[index].send
                    try:
                        waiting[index] = resume(reply)
                    except StopIteration as end:
                        outcomes[index] = end.value
                    except PromptTooLong as cause:
                        rollout.skipped[matches[index][0].id, matches[index][1]] = str(cause)
                replies = self._serve(waiting, rollout)
        finally:
            for play in plays:
                play.close()
        rollout.episodes = [Episode(*matches[i], tables[i].turns, outcomes[i]) for i in sorted(outcomes)]
        return rollout

    def _serve(self, waiting: Mapping[int, Request], rollout: Rollout) -> dict[int, Any]:
        batches: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for index, request in waiting.items():
            require(isinstance(request, Request), "a game's play() may await only the table")
            batches[request.kind, request.seat].append(index)
        replies: dict[int, Any] = {}
        for (kind, seat), indices in batches.items():
            started = perf_counter()
            serve = self._run if kind == "run" else getattr(self.players[seat], kind)
            replies.update(zip(indices, serve([waiting[index].payload for index in indices]), strict=True))
            rollout.seconds[seat] += perf_counter() - started
        return replies

    def _run(self, orders: Sequence[tuple[Any, Any]]) -> list[Any]:
        return list(self.judge.sandbox.map(lambda order: order[0](order[1]), orders))
