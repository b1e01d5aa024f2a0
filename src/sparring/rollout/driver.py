"""Plays many episodes in lockstep, so that their requests can be served in batches.

This is not asyncio: there a batch's members would depend on timing. Here each round steps every episode, in order,
until it waits, and a run repeats exactly.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from time import perf_counter
from typing import Any

from sparring.errors import UsageError, require
from sparring.judge.python import Judge
from sparring.ranks import ALONE, Ranks
from sparring.rollout.game import Game, Outcome, Task, digest
from sparring.rollout.players import Player, PromptTooLong, Remembering, Script, ScriptPlayer, Tokens
from sparring.rollout.table import Request, Room, Table, Turn
from sparring.runs.store import Solution


@dataclass(frozen=True)
class Play:
    """Turns of the policy that share one reward."""

    seat: str
    turns: Sequence[Tokens]
    reward: float
    separate: bool = False
    """Whether it is one of several answers that the seat gave in the episode, each with its own reward."""


@dataclass(frozen=True)
class Episode:
    task: Task
    attempt: int
    turns: Sequence[Turn]
    outcome: Outcome
    learners: Sequence[str] = ()
    lineup: str = ""
    """Who played whom, in an evaluation against scripts."""

    def __post_init__(self) -> None:
        require(isinstance(self.outcome, Outcome), f"a game's play() must return an Outcome, not {self.outcome!r}")
        if self.outcome.success is not None:
            self.plays()  # names a missing reward in the first validation, and not only after a warm start

    @property
    def policy_seats(self) -> list[str]:
        return list(dict.fromkeys(turn.seat for turn in self.turns if turn.completion.tokens))

    def plays(self) -> list[Play]:
        plays = []
        for seat in self.policy_seats:
            turns = [tokens for turn in self.turns if turn.seat == seat and (tokens := turn.completion.tokens)]
            given = self.outcome.rewards.get(seat)
            if isinstance(given, Sequence):
                require(
                    len(given) == len(turns), f"the seat {seat!r} got {len(given)} rewards for {len(turns)} answers"
                )
                plays += [Play(seat, [t], _finite(seat, r), len(turns) > 1) for t, r in zip(turns, given, strict=True)]
            else:
                plays.append(Play(seat, turns, _finite(seat, given)))
        return plays


def _finite(seat: str, reward: float | None) -> float:
    if reward is None or not math.isfinite(reward):
        raise UsageError(
            f"the policy played the seat {seat!r}, which needs a finite reward, but the game gave {reward}"
        )
    return reward


@dataclass
class Rollout:
    episodes: list[Episode] = field(default_factory=list)
    skipped: dict[tuple[str, int], str] = field(default_factory=dict)
    """Why, for each (task id, attempt) that could not be played."""
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Time spent by each seat and by the judge, on this rank."""

    def records(self) -> list[dict[str, Any]]:
        """For `episodes.jsonl`."""
        rows = []
        for episode in self.episodes:
            outcome = {name: value for name, value in vars(episode.outcome).items() if name != "program"}
            lineup = {"lineup": episode.lineup} if episode.lineup else {}
            rows.append({"task_id": episode.task.id, "attempt": episode.attempt, **lineup, **outcome})
        return rows + [{"task_id": task, "attempt": n, "skipped": why} for (task, n), why in self.skipped.items()]

    def solutions(self, origin: str) -> list[Solution]:
        found = [(episode.task, text) for episode in self.episodes if (text := episode.outcome.solution)]
        return [Solution(digest(task), task.id, text.encode(), origin=origin) for task, text in found]


@dataclass(frozen=True)
class Driver:
    game: Game[Any]
    players: Mapping[str, Player]
    judge: Judge
    learners: tuple[str, ...] = ()
    """The seats that the policy plays."""
    lineup: str = ""
    ranks: Ranks = ALONE

    def play(
        self, tasks: Sequence[Task], attempts: int, seed: str, *, learning: bool, best: Mapping[str, str] | None = None
    ) -> Rollout:
        """`best` holds the shortest solutions so far, by task id."""
        matches = [(task, attempt) for task in tasks for attempt in range(attempts)]
        rollout = Rollout()
        ends = self.ranks.map(lambda share: self._play(share, seed, learning, best or {}, rollout), matches)
        for (task, attempt), (turns, end) in zip(matches, ends, strict=True):
            if isinstance(end, PromptTooLong):
                rollout.skipped[task.id, attempt] = str(end)
            else:
                rollout.episodes.append(Episode(task, attempt, turns, end, self.learners, self.lineup))
        if self.ranks.count > 1:
            for player in self.players.values():
                if isinstance(player, Remembering):
                    player.pool(self.ranks)
        return rollout

    def _play(
        self, matches: Sequence[tuple[Task, int]], seed: str, learning: bool, best: Mapping[str, str], rollout: Rollout
    ) -> list[tuple[Sequence[Turn], Outcome | PromptTooLong]]:
        room = Room(self.players, self.learners, self.judge, learning)
        tables = [Table(room, f"{seed}/{task.id}", attempt, best.get(task.id)) for task, attempt in matches]
        running = [self.game.play(task, table) for (task, _), table in zip(matches, tables, strict=True)]
        outcomes: dict[int, Outcome | PromptTooLong] = {}
        replies: dict[int, Any] = dict.fromkeys(range(len(running)))
        try:
            while replies:
                waiting = {}
                for index, reply in sorted(replies.items()):
                    resume = running[index].throw if isinstance(reply, PromptTooLong) else running[index].send
                    try:
                        waiting[index] = resume(reply)
                    except StopIteration as end:
                        outcomes[index] = end.value
                    except PromptTooLong as cause:
                        outcomes[index] = cause.with_traceback(None)
                replies = self._serve(waiting, rollout)
        finally:
            for play in running:
                play.close()
        return [(table.turns, outcomes[index]) for index, table in enumerate(tables)]

    def _serve(self, waiting: Mapping[int, Request], rollout: Rollout) -> dict[int, Any]:
        batches: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for index, request in waiting.items():
            require(isinstance(request, Request), "a game's play() may await only the table")
            batches[request.kind, request.seat].append(index)
        replies: dict[int, Any] = {}
        for (kind, seat), indices in batches.items():
            started = perf_counter()
            serve = self._run if kind == "run" else getattr(self.players[seat], kind)
            served = iter(serve([payload for index in indices for payload in waiting[index].payloads]))
            for index in indices:
                own = list(islice(served, len(waiting[index].payloads)))
                replies[index] = next((reply for reply in own if isinstance(reply, PromptTooLong)), own)
            rollout.seconds[seat] += perf_counter() - started
        return replies

    def _run(self, orders: Sequence[tuple[Any, Any]]) -> list[Any]:
        return list(self.judge.sandbox.map(lambda order: order[0](order[1]), orders))


@dataclass(frozen=True)
class Examiner:
    """Plays without learning: as seated or, if the game has scripts, from each of the policy's seats against each."""

    driver: Driver
    seed: str
    attempts: int = 1

    def play(self, tasks: Sequence[Task]) -> Rollout:
        total = Rollout()
        for driver in list(self._lineups()) or [self.driver]:
            rollout = driver.play(tasks, self.attempts, self.seed, learning=False)
            total.episodes += rollout.episodes
            total.skipped |= rollout.skipped
        return total

    def with_stand_in(self, seat: str, script: Script) -> "Examiner":
        """The other players stay, with the answers that they remember."""
        players = {**self.driver.players, seat: ScriptPlayer(script)}
        learners = tuple(other for other in self.driver.learners if other != seat)
        return replace(self, driver=replace(self.driver, players=players, learners=learners))

    def _lineups(self) -> Iterator[Driver]:
        seated = self.driver.players
        for name, script in self.driver.game.scripts.items():
            for seat in self.driver.learners:
                players = dict.fromkeys(seated, ScriptPlayer(script)) | {seat: seated[seat]}
                yield replace(self.driver, players=players, learners=(seat,), lineup=f"{seat}_vs_{name}")
