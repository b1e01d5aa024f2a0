"""Tic-tac-toe in text. One policy plays both seats, and is measured against a random and a perfect player."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any, ClassVar

from sparring.errors import require
from sparring.rollout.game import Game, Outcome
from sparring.rollout.players import Prompt, Script, Seat
from sparring.rollout.table import Table
from sparring.tasks.splits import Splits

LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
OTHER = {"X": "O", "O": "X"}


@dataclass(frozen=True)
class Board:
    cells: str = "abcdefghi"
    """Row by row: a mark, or the name of a free cell. A spaced letter is one token, where a digit is two."""

    @property
    def free(self) -> list[str]:
        return [cell for cell in self.cells if cell not in OTHER]

    @property
    def mover(self) -> str:
        return "X" if len(self.free) % 2 else "O"

    @property
    def winner(self) -> str | None:
        return next((self.cells[a] for a, b, c in LINES if self.cells[a] == self.cells[b] == self.cells[c]), None)

    @property
    def over(self) -> bool:
        return bool(self.winner) or not self.free

    def after(self, move: str) -> "Board":
        return Board(self.cells.replace(move, self.mover))

    def __str__(self) -> str:
        return "\n".join(" ".join(self.cells[start : start + 3]) for start in (0, 3, 6))


def payoffs(winner: str | None) -> dict[str, float]:
    return {winner: 1.0, OTHER[winner]: -1.0} if winner else dict.fromkeys(OTHER, 0.0)


@cache
def value(board: Board) -> float:
    """What the mover earns if both play perfectly."""
    if board.over:
        return payoffs(board.winner)[board.mover]
    return max(-value(board.after(move)) for move in board.free)


def any_move(board: Board, random: Random) -> str:
    return random.choice(board.free)


def best_move(board: Board, random: Random) -> str:
    return random.choice([move for move in board.free if -value(board.after(move)) == value(board)])


@dataclass(frozen=True)
class Match:
    """Matches differ only in their chance, which follows from the id."""

    id: str


@dataclass(frozen=True)
class TicTacToe(Game[Match]):
    """The rules of tic-tac-toe."""

    random_moves: int = 2
    """A training game begins with up to this many random moves, as self-play alone soon repeats a few lines."""
    instruction: str = "Play tic-tac-toe. Three in a row wins. Choose a free cell."
    """What the model is told, before the board."""

    seats: ClassVar[Mapping[str, Seat]] = {"X": Seat(max_tokens=4), "O": Seat(max_tokens=4)}
    scripts: ClassVar[Mapping[str, Script]] = {"random": any_move, "minimax": best_move}
    defaults: ClassVar[Mapping[str, Any]] = {
        "algorithm": "spiral",
        "rollout.tasks": 128,
        "rollout.group_size": 1,
        "learn.entropy_bonus": 0.05,
    }

    def __post_init__(self) -> None:
        require(0 <= self.random_moves <= 4, "random_moves must be from 0 to 4, as a fifth could end the game")

    def load_tasks(self, source: str, seed: int) -> Splits[Match]:
        require(source == "starter", f"tictactoe reads no tasks; leave out --tasks {source}")
        matches = tuple(Match(str(number)) for number in range(5296))
        return Splits(train=matches[1200:], validation=matches[:200], test=matches[200:1200], sha256="matches-1")

    async def play(self, task: Match, table: Table) -> Outcome:
        board, fouler = Board(), None
        for _ in range(table.deal.randint(0, self.random_moves) if table.learning else 0):
            board = board.after(any_move(board, table.deal))
        moves = []
        while not (board.over or fouler):
            answer = await table.ask(board.mover, self.prompt(board), state=board)
            moves.append((board.mover, move := move_in(answer.text)))
            if move in board.free:
                board = board.after(move)
            else:
                fouler = board.mover

        winner = OTHER[fouler] if fouler else board.winner
        rewards = payoffs(winner)
        ours = min(rewards[seat] for seat in table.learners)  # in self-play, the loser's
        ending = "illegal" if fouler in table.learners else {1: "win", 0: "draw", -1: "loss"}[int(ours)]
        endings = ("win", "draw", "loss", "illegal") if len(table.learners) == 1 else ("draw", "illegal")
        metrics = {f"{name}_rate": float(name == ending) for name in endings}
        if made := sum(seat in table.learners for seat, _ in moves):
            metrics["legal_move_share"] = 1 - (ending == "illegal") / made
        result = f"{fouler} moved illegally" if fouler else f"{winner} won" if winner else "draw"
        shown = {"moves": ", ".join(map(" ".join, moves)), "board": str(board), "result": result}
        return Outcome(rewards, success=ours >= 0, metrics=metrics, shown=shown)

    def prompt(self, board: Board) -> Prompt:
        free = Random(board.cells).sample(board.free, len(board.free))  # in order, its first would beat random play
        text = f"{board}\nFree: {' '.join(free)}"
        return Prompt(text, self.instruction, opening=f"{board.mover} takes cell", stop=("\n", "."))


def move_in(answer: str) -> str:
    """The answer's first word."""
    word = re.search(r"\w+", answer)
    return word[0].lower() if word else ""
