"""Judge programs by the rules of Google Code Golf 2025.

The program's process gets the input grids and answers with text, which is compared here with the expected text.
"""

import marshal
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources

from sparring.judge.golf_driver import NO_GRID
from sparring.judge.pairs import Pairs, grid_shape
from sparring.judge.python import Status
from sparring.sandbox import Ending, Job, Plan, Result, SandboxSettings, Value

__all__ = ["CONTEST", "Entry", "GolfVerdict", "Pairs", "contest_score", "judge_golf", "score_golf"]

CONTEST = SandboxSettings(cpu_seconds=900.0, memory_mb=4096, output_kb=65536)
"""Limits that real entries stay within. The slowest need minutes."""

FULL_SCORE = 2500
WRONG_SCORE = 0.001

TRIAL_SECONDS = 1.0
"""How long `score_golf` lets a program run before it looks at the answers so far."""

MAX_BATCH = 32
"""Answers come back in batches that double up to this size. A program that is killed loses its last batch."""


@dataclass(frozen=True)
class Entry:
    source: bytes
    pairs: Pairs
    cpu_seconds: float = CONTEST.cpu_seconds
    """For importing the program and all its pairs."""


@dataclass(frozen=True)
class GolfVerdict:
    status: Status
    right: tuple[bool, ...]
    """Whether each pair was right."""
    bytes: int
    error: str = ""
    """The limit that was hit, the first exception's text, or else the first wrong pair."""
    cpu_seconds: float = 0.0

    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED

    @property
    def score(self) -> float:
        return contest_score(self.bytes) if self.passed else WRONG_SCORE


def contest_score(size: int) -> int:
    """Of a right program of `size` bytes."""
    return max(1, FULL_SCORE - size)


def judge_golf(entry: Entry) -> Plan[GolfVerdict]:
    """Run the program once, on every pair in order."""
    result = yield _job(entry)
    return _verdict(entry, result)


def score_golf(entry: Entry) -> Plan[GolfVerdict]:
    """Like `judge_golf`, but a slow program that goes wrong early is not run on the rest, which count as wrong."""
    result = yield _job(replace(entry, cpu_seconds=min(entry.cpu_seconds, TRIAL_SECONDS)))
    if result.ending is not Ending.TIMEOUT or entry.cpu_seconds <= TRIAL_SECONDS:
        return _verdict(entry, result)
    so_far = _right(_answers(result, len(entry.pairs)), entry.pairs)
    if False in so_far:
        # Run up to that pair again, to learn what went wrong there.
        count = so_far.index(False) + 1
        verdict = yield from judge_golf(replace(entry, pairs=entry.pairs.select(range(count))))
        if not verdict.passed:
            return replace(verdict, right=_padded(verdict.right, len(entry.pairs)))
    return (yield from judge_golf(entry))


def _job(entry: Entry) -> Job:
    return Job(
        f"import marshal, sys; exec(marshal.loads(__input__(0)) if sys.hexversion == {sys.hexversion} "
        "else __input__(1)); driver = Driver(__input__(2), __input__(3))",
        calls=(*(f"driver.answer({size})" for size in _batches(len(entry.pairs))), "driver.finish()"),
        inputs=(*_driver(), Value.of(entry.source), Value.of(" ".join(entry.pairs.inputs))),
        cpu_seconds=entry.cpu_seconds,
    )


@cache
def _driver() -> tuple[Value, Value]:
    """Compiled here once, because that takes as long as judging a small program, and as text for another Python."""
    source = (resources.files("sparring.judge") / "golf_driver.py").read_text()
    return Value.of(marshal.dumps(compile(source, "<driver>", "exec", optimize=2))), Value.of(source)


def _batches(pairs: int) -> list[int]:
    sizes: list[int] = []
    while (done := sum(sizes)) < pairs:
        sizes.append(min(max(1, done), MAX_BATCH, pairs - done))
    return sizes


def _answers(result: Result, pairs: int) -> list[str]:
    """The answers to the leading pairs, up to the first batch that is missing or malformed."""
    answers: list[str] = []
    for size, value in zip(_batches(pairs), result.values, strict=False):
        batch = _text(value).split(" ", size)
        if value is None or len(batch) != size:
            break
        answers += batch
    return answers


def _text(value: Value | None) -> str:
    if value is not None and value.data.startswith(b'"'):  # whatever else a program forges is never built
        with suppress(ValueError):
            return str(value.load())
    return NO_GRID


def _right(answers: list[str], pairs: Pairs) -> tuple[bool, ...]:
    return tuple(map(str.__eq__, answers, pairs.outputs))


def _padded(right: tuple[bool, ...], pairs: int) -> tuple[bool, ...]:
    return right + (False,) * (pairs - len(right))


def _verdict(entry: Entry, result: Result) -> GolfVerdict:
    answers = _answers(result, len(entry.pairs))
    right = _padded(_right(answers, entry.pairs), len(entry.pairs))
    status, error = Status.of(result.ending, all(right)), result.error
    if status is Status.WRONG_ANSWER:
        first = right.index(False)
        answer = answers[first] if first < len(answers) else NO_GRID
        error = f"pair {first + 1}: {_mistake(answer, entry.pairs.outputs[first])}"
    return GolfVerdict(status, right, len(entry.source), error, result.cpu_seconds)


def _mistake(answer: str, expected: str) -> str:
    if not answer or NO_GRID in answer:
        return "the result is not a list of rows of digits"
    height, width = grid_shape(answer)
    if answer[width :: width + 1] != "\n" * answer.count("\n") or len(answer) + 1 != height * (width + 1):
        return "the result's rows differ in length"
    if (height, width) != grid_shape(expected):
        return "the result is {}x{}, not {}x{}".format(height, width, *grid_shape(expected))
    return f"{sum(map(str.__ne__, answer, expected))} of {height * width} cells are wrong"
