"""Code golf: from a few examples, write the shortest Python function `p` that is right on all of a task's pairs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, Literal

from sparring.errors import require
from sparring.judge.extract import END_OF_DEFINITIONS, FENCE, fenced_code
from sparring.judge.golf import FULL_SCORE, Entry, GolfVerdict, judge_golf
from sparring.judge.python import Status
from sparring.rollout.game import Game, Outcome
from sparring.rollout.players import Completion, Prompt, PromptTooLong, Seat
from sparring.rollout.table import Table
from sparring.tasks.curriculum import equal_rungs
from sparring.tasks.grid_prompts import examples_text, fitting_examples, summary
from sparring.tasks.grids import GridTask, load_grid_tasks, with_starter_tasks
from sparring.tasks.splits import Splits


@dataclass(frozen=True)
class Golf(Game[GridTask]):
    """The rules of code golf."""

    brevity: float = 0.25
    """A right program earns 1, and this much more for each halving of its bytes from 2,500."""
    partial: float = 0.5
    """Any other earns this, times the share of the trial's pairs that it gets right."""
    syntax_penalty: float = 0.5
    """Lost by a program that does not compile."""
    error_penalty: float = 0.25
    """Lost by one that raises, crashes or makes a denied call."""
    timeout_penalty: float = 0.75
    """Lost by one that runs out of time."""
    memory_penalty: float = 1.0
    """Lost by one that runs out of memory, or returns too much."""
    trial_pairs: int = 16
    """A program first meets this many pairs that the prompt does not show, and the rest only if it gets all right."""
    trial_seconds: float = 0.5
    """CPU time for the trial. For all pairs there is sandbox.cpu_seconds."""
    prompt_characters: int = 3000
    """The grids in a prompt take at most this many characters, about a token each. The largest examples go first."""
    summary: bool = True
    """After the examples, say in a line how their size and colours change."""
    instruction: str = "Write the shortest Python function p(g) for these grids."
    """What the model is told, before the examples."""
    shorten: float = 0.25
    """How often a task that is solved already comes with its best solution, to be shortened."""
    references: Literal["plain", "golfed", "both"] = "both"
    """Which solutions of the starter tasks a warm start shows."""
    starter: bool = True
    """Train on the starter tasks too, as the curriculum's first rung."""
    rungs: int = 4
    """The other tasks are sorted by difficulty, and divided into this many rungs."""

    seats: ClassVar[Mapping[str, Seat]] = {"golfer": Seat(max_tokens=256)}
    defaults: ClassVar[Mapping[str, Any]] = {
        "algorithm": "ppo",
        "warm_start.steps": 150,
        "warm_start.learning_rate": 5e-4,
        "rollout.replay": 4,
        "learn.beta": 0.02,
        "learn.entropy_bonus": 0.001,
        "learn.epochs": 2,
        "learn.minibatches": 2,
        "sandbox.cpu_seconds": 10.0,
        "sandbox.output_kb": 4096,
    }

    def __post_init__(self) -> None:
        require(0 <= self.partial < 1, "partial must be at least 0 and below 1, which a right program earns")
        for name in ("syntax_penalty", "error_penalty", "timeout_penalty", "memory_penalty", "shorten"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be from 0 to 1")
        for name in ("trial_pairs", "trial_seconds", "prompt_characters", "rungs"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        require(self.brevity >= 0, "brevity must not be negative")

    def load_tasks(self, source: str, seed: int) -> Splits[GridTask]:
        splits = load_grid_tasks(source, seed)
        return with_starter_tasks(splits, seed) if self.starter and source != "starter" else splits

    def curriculum(self, tasks: Sequence[GridTask]) -> Sequence[Sequence[GridTask]]:
        ordered = sorted(tasks, key=lambda task: task.difficulty)
        others = [task for task in ordered if not task.references]
        starter = [task for task in ordered if task.references]
        return [starter, *equal_rungs(others, self.rungs)]

    async def play(self, task: GridTask, table: Table) -> Outcome:
        known = table.best if table.deal.random() < self.shorten else None
        shown, answer = await self.ask(task, known, table)
        code = fenced_code(answer.text, answer.cut_off)

        trial = self.trial(task, shown, table.deal)
        verdict = await table.run(judge_golf, Entry(code.encode(), task.pairs.select(trial), self.trial_seconds))
        right = sum(verdict.right)
        if verdict.passed:
            # The contest's order, and then some pairs again, which a program that counts its calls gets wrong.
            order = [*range(len(task.pairs)), *table.deal.choices(range(len(task.pairs)), k=self.trial_pairs)]
            verdict = await table.run(judge_golf, Entry(code.encode(), task.pairs.select(order), table.cpu_seconds))
        return Outcome(
            rewards={"golfer": self.reward(verdict, right, len(trial))},
            success=verdict.passed and (not known or verdict.bytes < len(known.encode())),
            metrics={"pair_share": right / len(trial) if trial else float(verdict.passed)}
            | ({"right_bytes": verdict.bytes} if verdict.passed else {}),
            shown={
                "input": task.pairs.inputs[shown[0]],
                "output": task.pairs.outputs[shown[0]],
                **({"to shorten": known} if known else {}),
                "python": code,
                "verdict": ": ".join(filter(None, [verdict.status, verdict.error])),
            },
            solution=code if verdict.passed else None,
        )

    def reward(self, verdict: GolfVerdict, right: int, tried: int) -> float:
        if verdict.passed:
            return 1 + self.brevity * max(0, math.log2(FULL_SCORE / verdict.bytes))
        penalty = {
            Status.WRONG_ANSWER: 0.0,
            Status.SYNTAX_ERROR: self.syntax_penalty,
            Status.TIMEOUT: self.timeout_penalty,
            Status.MEMORY: self.memory_penalty,
            Status.OUTPUT_LIMIT: self.memory_penalty,
        }.get(verdict.status, self.error_penalty)
        # Beside right pairs a penalty costs less than one of them, so that more pairs right never scores less.
        return self.partial * (right - penalty) / tried if right else 0.0 - penalty

    def trial(self, task: GridTask, shown: Sequence[int], random: Random) -> list[int]:
        """Pairs, in random order, that neither replaying an example nor returning the input gets right."""
        inputs, outputs = task.pairs.inputs, task.pairs.outputs
        seen = {outputs[index] for index in shown}
        telling = [index for index, output in enumerate(outputs) if output not in seen and output != inputs[index]]
        return random.sample(telling, min(self.trial_pairs, len(telling)))

    async def ask(self, task: GridTask, known: str | None, table: Table) -> tuple[list[int], Completion]:
        """The examples that fit, and the answer to them."""
        shown = fitting_examples(task, self.prompt_characters)
        while shown:
            try:
                return shown, await table.ask("golfer", self.prompt(task, shown, known))
            except PromptTooLong:
                if not (shown := shown[:-1]):
                    raise
        raise PromptTooLong(f"no example fits in game.prompt_characters, which is {self.prompt_characters}")

    def prompt(self, task: GridTask, shown: Sequence[int], known: str | None = None) -> Prompt:
        examples = task.pairs.select(shown)
        parts = [examples_text(examples), *([summary(examples)] if self.summary else [])]
        if known:
            parts.append(f"Shorten this solution:\n{FENCE}{known}\n```")
        return Prompt("\n".join(parts), self.instruction, opening=FENCE, stop=END_OF_DEFINITIONS)

    def demonstrations(self, task: GridTask, random: Random) -> list[tuple[Prompt, str]]:
        if not task.references:
            return []
        plain, golfed = task.references
        answers = {"plain": [plain], "golfed": [golfed], "both": [plain, golfed]}[self.references]
        known = plain if random.random() < self.shorten else None
        return [lesson for code in ([golfed] if known else answers) for lesson in self.lessons(task, code, known)]

    def lessons(self, task: GridTask, solution: str, known: str | None = None) -> list[tuple[Prompt, str]]:
        shown = fitting_examples(task, self.prompt_characters)
        return [(self.prompt(task, shown, known), f"{solution}\n```")] if shown else []
