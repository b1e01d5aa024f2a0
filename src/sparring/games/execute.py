"""Execution rewards: write a function from its description and one test, and be paid by the tests that were hidden."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, ClassVar, Literal

from sparring.errors import listing, require
from sparring.judge.extract import END_OF_DEFINITIONS, FENCE, definitions, fenced_code
from sparring.judge.python import Verdict
from sparring.judge.suite import Suite
from sparring.rollout.game import Game, Outcome
from sparring.rollout.players import Prompt, Seat
from sparring.rollout.table import Table
from sparring.sandbox import Ending, Job, Plan
from sparring.tasks.python import PythonTask, load_python_tasks, posted_python_task
from sparring.tasks.splits import Splits

TWO_TESTS = "a task needs two tests, one to show and one to hide"


@dataclass(frozen=True)
class Execute(Game[PythonTask]):
    """The rules of the execution game."""

    reward: Literal["tests", "runs"] = "tests"
    """1 for passing the hidden tests too. Or a ladder for running at all, which print(1) wins."""
    partial: float = 0.0
    """With tests, a wrong program earns up to this, by the share of hidden tests that it passes."""
    instruction: str = "Solve the task with a Python function."
    """What the model is told, before the task."""

    seats: ClassVar[Mapping[str, Seat]] = {"coder": Seat(max_tokens=384)}
    defaults: ClassVar[Mapping[str, Any]] = {"tasks": "mbpp"}

    def __post_init__(self) -> None:
        require(0 <= self.partial < 1, "partial must be at least 0 and below 1, which a right program earns")

    def load_tasks(self, source: str, seed: int) -> Splits[PythonTask]:
        splits = load_python_tasks(source, seed)
        bare = [task.id for task in (*splits.train, *splits.validation, *splits.test) if not hidden(task.tests)]
        if not bare:
            return splits
        kept = splits.where(lambda task: hidden(task.tests))
        require(kept.train + kept.validation + kept.test, f"{source}: {TWO_TESTS}")
        return replace(kept, notes=(*kept.notes, f"tasks left out for having no test to hide: {listing(bare, 10)}"))

    def posted_task(self, name: str, data: bytes) -> PythonTask:
        task = posted_python_task(name, data, needs_reference=False)
        require(hidden(task.tests), TWO_TESTS)
        return task

    async def play(self, task: PythonTask, table: Table) -> Outcome:
        answer = await table.ask("coder", self.prompt(task))
        code = definitions(fenced_code(answer.text, answer.cut_off), {task.tests.entry})
        verdict = await table.check(code, task.tests)
        ladder = self.reward == "runs"
        return Outcome(
            rewards={"coder": await table.run(climb, answer.text) if ladder else self.earned(verdict, task.tests)},
            success=verdict.passed,
            metrics={"shown_test_rate": float(verdict.tests[0])},
            shown={"task": task.description, "python": answer.text if ladder else code, "verdict": verdict.summary},
            program=code,
        )

    def prompt(self, task: PythonTask) -> Prompt:
        text = f"{task.description}\nIt must pass this test:\n{task.tests.checks[0].text}"
        stop = END_OF_DEFINITIONS if self.reward == "tests" else ("```",)  # the ladder pays for demo prints
        return Prompt(text, self.instruction, opening=FENCE, stop=stop)

    def earned(self, verdict: Verdict, tests: Suite) -> float:
        return 1.0 if verdict.passed else self.partial * fmean(verdict.tests[number] for number in hidden(tests))


def hidden(tests: Suite) -> list[int]:
    """The positions of the tests whose answers the first one does not give away."""
    calls = [{tests.calls[call] for call in check.calls} for check in tests.checks]
    return [number for number, made in enumerate(calls) if not made <= calls[0]]


def climb(script: str) -> Plan[float]:
    result = yield Job(script, module="__main__")
    if result.ending is Ending.FINISHED or result.error in ("SystemExit", "SystemExit: 0"):
        return 1.0 if result.output.strip() else 0.5
    return -0.5 if result.ending is Ending.SYNTAX_ERROR else -1.0
