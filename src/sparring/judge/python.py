"""Judge Python programs against a task's asserts.

The program's process gets the calls and returns plain data. A result is compared with a literal here; every other
check is code from a task file, and runs in a second sandboxed process that holds none of the program.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from sparring.judge.binding import find_entry
from sparring.judge.suite import ENTRY, NOT_LITERAL, Check, Suite
from sparring.sandbox import Ending, Job, Result, Sandbox, SandboxError, Value

REFERENCE_HEADROOM = 4
"""A program may use this many times the reference's CPU time, where that is more than the sandbox's limit."""

REFERENCE_PATIENCE = 30
"""The reference itself may use this many times the sandbox's limit."""

_TRUE, _NONE = Value.of(True), Value.of(None)


class Status(StrEnum):
    PASSED = "passed"
    WRONG_ANSWER = "wrong answer"
    SYNTAX_ERROR = "syntax error"
    EXCEPTION = "exception"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    OUTPUT_LIMIT = "output limit"
    DENIED_CALL = "denied call"
    CRASH = "crash"


@dataclass(frozen=True)
class Submission:
    code: str
    suite: Suite
    bind: bool = False
    """Whether the code was written without knowing `suite.entry`, so that the judge has to find its entry function."""


@dataclass(frozen=True)
class Verdict:
    status: Status
    tests: tuple[bool, ...]
    """Whether each assert held."""
    output: str = ""
    """What the program printed."""
    error: str = ""
    """The first exception's text, the limit that was hit, or else the first assert that failed."""
    cpu_seconds: float = 0.0

    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED


class Judge:
    """Turns submissions into verdicts, and remembers which suites need more time than the sandbox's limit."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._limits: dict[Suite, float] = {}

    def check(self, submissions: Sequence[Submission]) -> list[Verdict]:
        """One verdict per submission, in order. Identical submissions run once."""
        distinct = list(dict.fromkeys(submissions))
        results = self._run(distinct)
        tests = self._test([submission.suite for submission in distinct], results)
        verdicts = {
            submission: _verdict(submission.suite, result, held)
            for submission, result, held in zip(distinct, results, tests, strict=True)
        }
        return [verdicts[submission] for submission in submissions]

    def _run(self, submissions: list[Submission]) -> list[Result]:
        """Run the programs. A reference is timed only once a program has timed out on its suite."""
        default = self.sandbox.settings.cpu_seconds
        results = self.sandbox.run([_program_job(s, self._limits.get(s.suite)) for s in submissions])
        late = {
            index: submission
            for index, submission in enumerate(submissions)
            if results[index].ending is Ending.TIMEOUT and submission.suite not in self._limits
        }
        suites = list(dict.fromkeys(submission.suite for submission in late.values()))
        references = [_program_job(Submission(s.reference, s), REFERENCE_PATIENCE * default) for s in suites]
        for suite, result in zip(suites, self.sandbox.run(references), strict=True):
            needed = result.cpu_seconds if result.ending is Ending.FINISHED else 0.0
            self._limits[suite] = max(default, REFERENCE_HEADROOM * needed)

        again = {i: _program_job(s, self._limits[s.suite]) for i, s in late.items() if self._limits[s.suite] > default}
        for index, result in zip(again, self.sandbox.run(list(again.values())), strict=True):
            results[index] = result
        return results

    def _test(self, suites: list[Suite], results: list[Result]) -> list[tuple[bool, ...]]:
        """Whether each check holds, for each result."""
        held = [[_compare(c, result) for c in suite.checks] for suite, result in zip(suites, results, strict=True)]
        undecided = {
            i: [k for k, known in enumerate(row) if known is None] for i, row in enumerate(held) if None in row
        }
        jobs = [
            Job(
                suites[i].check_imports,
                calls=tuple(f"bool({suites[i].checks[k].expression})" for k in positions),
                inputs=tuple(value or _NONE for value in results[i].values),
                cpu_seconds=self._limits.get(suites[i]),
            )
            for i, positions in undecided.items()
        ]
        for (i, positions), answer in zip(undecided.items(), self.sandbox.run(jobs), strict=True):
            if not answer.loaded:
                raise SandboxError(f"The tests' imports `{suites[i].check_imports}` failed: {answer.error}")
            for k, value in zip(positions, answer.values, strict=True):
                held[i][k] = value == _TRUE
        return [tuple(map(bool, row)) for row in held]


def _program_job(submission: Submission, cpu_seconds: float | None) -> Job:
    suite = submission.suite
    name = find_entry(submission.code, suite.entry) if submission.bind else suite.entry
    return Job(submission.code, setup=f"{ENTRY} = {name}\n{suite.setup}", calls=suite.calls, cpu_seconds=cpu_seconds)


def _compare(check: Check, result: Result) -> bool | None:
    """Whether `check` holds, or None if only the sandbox can tell."""
    values = [value for index in check.calls if (value := result.values[index]) is not None]
    if len(values) < len(check.calls):
        return False
    if check.literal is NOT_LITERAL:
        return None
    try:
        return values[0].load() == check.literal
    except (ValueError, ArithmeticError):  # too costly to build here, malformed, or a signalling NaN
        return None


def _verdict(suite: Suite, result: Result, tests: tuple[bool, ...]) -> Verdict:
    if result.ending is not Ending.FINISHED:
        status, error = Status(result.ending.value), result.error
    elif all(tests):
        status, error = Status.PASSED, ""
    else:
        status, error = Status.WRONG_ANSWER, suite.checks[tests.index(False)].text
    return Verdict(status, tests, result.output, error, result.cpu_seconds)
