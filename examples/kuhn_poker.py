"""Kuhn poker by self-play, written against Sparring's public API alone.

    sparring train examples/kuhn_poker.py:KuhnPoker --model HuggingFaceTB/SmolLM2-135M-Instruct --steps 20

Each player antes 1 and gets one of three cards. They may then pass or bet 1. Passing after a bet folds. In equilibrium
the first player loses 1/18 a hand.
"""

import re
from dataclasses import dataclass
from itertools import permutations
from random import Random
from typing import ClassVar

from sparring import Game, Outcome, Prompt, Seat, Splits, Table

CARDS = ("jack", "queen", "king")
ACTIONS = ("pass", "bet")
SEATS = ("first", "second")
RULES = "Play Kuhn poker. King beats queen beats jack. Say pass or bet. Passing after a bet folds."


@dataclass(frozen=True)
class Deal:
    id: str
    cards: tuple[str, ...]


@dataclass(frozen=True)
class View:
    """What a player knows."""

    card: str
    actions: tuple[str, ...]

    def prompt(self) -> Prompt:
        text = f"You hold the {self.card}. So far: {', '.join(self.actions) or 'nothing'}."
        return Prompt(text, system=RULES, opening="My choice (pass or bet):", stop=("\n", "."))


def at_random(view: View, random: Random) -> str:
    return random.choice(ACTIONS)


def equilibrium(view: View, random: Random) -> str:
    """The chance of a bet with a jack, a queen and a king: to open, after a pass, and to call."""
    chances = {(): (0, 0, 0), ("pass",): (1 / 3, 0, 1)}.get(view.actions, (0, 1 / 3, 1))
    return "bet" if random.random() < chances[CARDS.index(view.card)] else "pass"


@dataclass(frozen=True)
class KuhnPoker(Game):
    foul: float = 3.0
    """What an answer that is neither pass nor bet loses. More than any hand, so that it is no way to fold."""

    seats: ClassVar = {name: Seat(max_tokens=5) for name in SEATS}
    scripts: ClassVar = {"random": at_random, "equilibrium": equilibrium}
    defaults: ClassVar = {"algorithm": "spiral", "rollout.tasks": 6, "rollout.group_size": 16}

    def load_tasks(self, source: str, seed: int) -> Splits[Deal]:
        def deals(name: str, rounds: int) -> tuple[Deal, ...]:
            hands = list(permutations(CARDS, 2)) * rounds
            return tuple(Deal(f"{name} {number}", cards) for number, cards in enumerate(hands))

        return Splits(deals("train", 1), deals("validation", 50), deals("test", 500), sha256="kuhn-1")

    async def play(self, task: Deal, table: Table) -> Outcome:
        actions: tuple[str, ...] = ()
        while len(actions) < 2 or actions == ("pass", "bet"):
            mover = len(actions) % 2
            view = View(task.cards[mover], actions)
            answer = await table.ask(SEATS[mover], view.prompt(), state=view)
            if not (action := re.search("pass|bet", answer.text.lower())):
                return self.outcome(task, (*actions, answer.text), table, 1 - mover, self.foul, fouled=True)
            actions += (action[0],)

        if actions[-2:] == ("bet", "pass"):
            return self.outcome(task, actions, table, winner=len(actions) % 2, stake=1)
        higher = max((0, 1), key=lambda player: CARDS.index(task.cards[player]))
        return self.outcome(task, actions, table, winner=higher, stake=2 if "bet" in actions else 1)

    def outcome(
        self, deal: Deal, actions: tuple[str, ...], table: Table, winner: int, stake: float, fouled: bool = False
    ) -> Outcome:
        return Outcome(
            rewards={SEATS[winner]: stake, SEATS[1 - winner]: -stake},
            success=not fouled and SEATS[winner] in table.learners,
            metrics={"foul_rate": float(fouled)},
            shown={"cards": " against ".join(deal.cards), "actions": ", ".join(actions)},
        )

    def demonstrations(self, task: Deal, random: Random) -> list[tuple[Prompt, str]]:
        """With --warm_start.steps, these teach the form of an answer and no strategy."""
        views = [View(task.cards[0], actions) for actions in [(), ("pass",), ("bet",), ("pass", "bet")]]
        return [(view.prompt(), f" {at_random(view, random)}") for view in views]
