"""The prediction game: a writer writes a small program, and a predictor, shown only the code, says what it prints."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, Literal

from sparring.errors import require
from sparring.judge.extract import FENCE
from sparring.judge.printout import Printout, Script, printout, visible
from sparring.judge.syntax import parse
from sparring.rollout.game import Game, Outcome
from sparring.rollout.players import Completion, Prompt, Seat
from sparring.rollout.table import Table
from sparring.sandbox.jobs import INTERPRETERS
from sparring.tasks.prediction import Quiz, Topic, load_prediction_tasks
from sparring.tasks.rows import posted_row
from sparring.tasks.splits import Splits

CLOSE = "```"
REQUEST = "Use {}. It is about {}."
QUESTION, OPENING = "What does this print?\n```python\n{}\n```", "It prints:\n```\n"
EXAMPLE, EXAMPLE_OUTPUT = "bell = 'ding'\nprint(bell * 2, len(bell))", "dingding 4"
"""Both seats see it. It shows a base model the form of an answer, and a small model its size."""
MODULES = """__future__ abc bisect cmath collections copy dataclasses decimal enum fractions functools heapq itertools
json math operator re string textwrap typing"""
MAY_MAKE_SETS = re.compile(r"set|keys|items|\{")
"""A few fixed hash seeds agree on the order of some small sets, and a writer could learn which."""


@dataclass(frozen=True)
class Predict(Game[Topic | Quiz]):
    """The rules of the prediction game."""

    reward: Literal["adversarial", "frontier"] = "adversarial"
    """The writer gets +1 if the predictor is wrong, else -1. Or 1 less its solve rate, and 0 if it is never right."""
    predictions: int = 8
    """How many predictions the frontier's solve rate is taken over."""
    max_output: int = 60
    """The most characters that a program may print."""
    interpreters: int = 4
    """It must print the same in this many separately started interpreters, or in 16 if it may make a set."""
    modules: tuple[str, ...] = tuple(MODULES.split())
    """What it may import. None of these has a clock or chance."""
    instruction: str = "Write a short Python program that prints one short line. Make that line hard to guess."
    """What the writer is told, before its topic."""

    seats: ClassVar[Mapping[str, Seat]] = {
        "writer": Seat(max_tokens=192),
        "predictor": Seat("frozen", max_tokens=128, temperature=0.7),
    }

    def __post_init__(self) -> None:
        require(self.predictions >= 2, "predictions must be at least 2")
        require(self.max_output > 0, "max_output must be positive")
        require(2 <= self.interpreters <= INTERPRETERS, f"interpreters must be from 2 to {INTERPRETERS}")

    def seating(self, seats: Mapping[str, Seat]) -> Mapping[str, Seat]:
        require(
            seats["predictor"].max_tokens >= self.max_output + 2,
            "seats.predictor.max_tokens must be at least game.max_output + 2, or a long output would win by its length",
        )
        require(
            self.reward != "frontier" or seats["predictor"].temperature,
            "the frontier reward needs seats.predictor.temperature above 0, or all predictions would be the same",
        )
        return seats

    def load_tasks(self, source: str, seed: int) -> Splits[Topic | Quiz]:
        return load_prediction_tasks(source, seed)

    def posted_task(self, name: str, data: bytes) -> Topic:
        row = posted_row(name, data)
        return Topic(name, row.text("feature"), row.text("subject"))

    async def play(self, task: Topic | Quiz, table: Table) -> Outcome:
        if isinstance(task, Quiz):
            return await self.examine(task, table)
        code, printed = await self.try_out((await table.ask("writer", self.request(task))).text, table)
        metrics = {"valid_share": float(not printed.fault), "repeated_share": float(table.repeats(code))}
        if printed.fault:
            return Outcome({"writer": -1.0}, False, metrics, {"python": code, "invalid": printed.fault})

        if self.reward == "frontier":
            answers = await table.sample("predictor", question(code), self.predictions)
        else:
            answers = [await table.ask("predictor", question(code))]
        right = [guess(answer) == printed.text for answer in answers]
        solved = fmean(right)
        reward = (1 - solved if solved else 0.0) if self.reward == "frontier" else -1.0 if solved else 1.0
        return Outcome(
            rewards={"writer": reward, "predictor": [1.0 if hit else -1.0 for hit in right]},
            success=reward > 0,
            metrics=metrics | {"predicted_rate": solved},
            shown={"python": code, "output": printed.text, "prediction": guess(answers[0])},
        )

    def request(self, topic: Topic) -> Prompt:
        example = (REQUEST.format("a variable", "bells"), f"{FENCE}{EXAMPLE}\n{CLOSE}")
        return Prompt(REQUEST.format(topic.feature, topic.subject), self.instruction, (example,), FENCE, (CLOSE,))

    async def try_out(self, written: str, table: Table) -> tuple[str, Printout]:
        """The code in a uniform layout and without comments, and what it prints."""
        try:
            code = ast.unparse(parse(written))
        except (SyntaxError, ValueError, RecursionError) as error:
            return written, Printout(fault=f"it does not parse: {error}")
        interpreters = INTERPRETERS if MAY_MAKE_SETS.search(code) else self.interpreters
        printed = await table.run(printout, Script(code, self.modules, interpreters))
        return code, printed if printed.fault else Printout(printed.text, self.unfair(printed.text))

    def unfair(self, output: str) -> str:
        """Why no predictor could be asked for this output, if so."""
        if not 0 < len(output) <= self.max_output:
            return f"it prints more than {self.max_output} characters" if output else "it prints nothing"
        plain = output.isascii() and output.replace("\n", "").isprintable() and CLOSE not in output
        return "" if plain else "it prints more than plain ASCII text"

    async def examine(self, quiz: Quiz, table: Table) -> Outcome:
        prediction = guess(await table.ask("predictor", question(quiz.code)))
        shown = {"python": quiz.code, "output": quiz.output, "prediction": prediction}
        return Outcome({}, None, {"quiz_rate": float(prediction == quiz.output)}, shown)


def question(code: str) -> Prompt:
    example = (QUESTION.format(EXAMPLE), f"{OPENING}{EXAMPLE_OUTPUT}\n{CLOSE}")
    return Prompt(QUESTION.format(code), "You are a Python interpreter.", (example,), OPENING, (CLOSE,))


def guess(answer: Completion) -> str:
    return visible(answer.text)
