"""Judge Python programs against a task's asserts.

The program's process gets the calls and returns plain data. A result is compared with a literal here; every other
check is code from a task file, and runs in a second sandboxed process that holds none of the program.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sparring.errors import require
from sparring.judge.binding import find_entry
from sparring.judge.suite import ENTRY, NOT_LITERAL, Check, Suite
from sparring.judge.syntax import same_program
from sparring.sandbox import Ending, Job, Plan, Result, Sandbox, Value
from sparring.sandbox.values import COSTLY_BYTES

REFERENCE_HEADROOM = 4
"""A program may use this many times the reference's CPU time, where that is more than the sandbox's limit."""

REFERENCE_PATIENCE = 30
"""The reference itself may use this many times the sandbox's limit."""

FIRST_TRY = 0.1
"""A program that needs more than this share of the limit has its task's reference timed, and then starts again."""

MAX_BRACKETS = 400
"""A result that is large, or may be deep, is built only in the sandbox: the caller may have lifted Python's limits."""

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

    @classmethod
    def of(cls, ending: Ending, right: bool) -> "Status":
        if ending is not Ending.FINISHED:
            return cls(ending.value)
        return cls.PASSED if right else cls.WRONG_ANSWER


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

    @property
    def summary(self) -> str:
        return f"{self.status}: {self.error}" if self.error else str(self.status)


class Judge:
    """Turns submissions into verdicts, and remembers which suites need more time than the sandbox's limit."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._limits: dict[Suite, float] = {}

    def check(self, submissions: Sequence[Submission]) -> list[Verdict]:
        """One verdict per submission, in order. Identical submissions run once."""
        return list(self.stream(submissions))

    def stream(self, submissions: Sequence[Submission]) -> Iterator[Verdict]:
        """As `check`, but gives each verdict as soon as it and those before it are known."""
        return self.sandbox.map(self.plan, submissions)

    def plan(self, submission: Submission) -> Plan[Verdict]:
        suite = submission.suite
        result = yield from self._run(submission)
        tests, trouble = yield from self._test(suite, result)
        status = Status.of(result.ending, all(tests))
        error = suite.checks[tests.index(False)].text + trouble if status is Status.WRONG_ANSWER else result.error
        return Verdict(status, tests, result.output, error, result.cpu_seconds)

    def _run(self, submission: Submission) -> Plan[Result]:
        """Run the program within its task's limit. Few programs are slow, so few references are ever timed."""
        suite, default = submission.suite, self.sandbox.settings.cpu_seconds
        if suite.reference and suite not in self._limits:
            result = yield _program_job(submission, FIRST_TRY * default)
            if result.ending is not Ending.TIMEOUT:
                return result
        if suite.reference and suite not in self._limits:  # another program may have had it timed meanwhile
            itself = same_program(submission.code, suite.reference)
            reference = submission if itself else Submission(suite.reference, suite)
            result = yield _program_job(reference, REFERENCE_PATIENCE * default)
            needed = result.cpu_seconds if result.ending is Ending.FINISHED else 0.0
            self._limits.setdefault(suite, max(default, REFERENCE_HEADROOM * needed))
            if itself:
                return result
        return (yield _program_job(submission, self._limits.get(suite)))

    def _test(self, suite: Suite, result: Result) -> Plan[tuple[tuple[bool, ...], str]]:
        """Whether each check holds, and a remark if the first to fail could not be carried out."""
        held, trouble = [_compare(check, result) for check in suite.checks], ""
        if undecided := [k for k, known in enumerate(held) if known is None]:
            answer = yield Job(
                suite.check_imports,
                calls=tuple(f"bool({suite.checks[k].expression})" for k in undecided),
                inputs=tuple(value or _NONE for value in result.values),
                cpu_seconds=self._limits.get(suite),
            )
            if not answer.loaded:  # either the task is at fault, or the results are too large
                alone = yield Job(suite.check_imports)
                require(alone.loaded, f"cannot judge `{suite.checks[undecided[0]].text}` here: {alone.error}")
            answers = dict(zip(undecided, answer.values, strict=True))
            held = [answers[k] == _TRUE if k in answers else known for k, known in enumerate(held)]
            if False in held and answers.get(held.index(False), _TRUE) is None:
                trouble = f" (checking it raised {answer.error})"
        return tuple(map(bool, held)), trouble


def _program_job(submission: Submission, cpu_seconds: float | None) -> Job:
    suite = submission.suite
    name = find_entry(submission.code, suite.entry) if submission.bind else suite.entry
    return Job(submission.code, setup=f"{ENTRY} = {name}\n{suite.setup}", calls=suite.calls, cpu_seconds=cpu_seconds)


def _compare(check: Check, result: Result) -> bool | None:
    """Whether `check` holds, or None if only the sandbox can tell."""
    values = [value for index in check.calls if (value := result.values[index]) is not None]
    if len(values) < len(check.calls):
        return False
    data = values[0].data
    if check.literal is NOT_LITERAL or len(data) > COSTLY_BYTES or data.count(b"[") + data.count(b"{") > MAX_BRACKETS:
        return None
    try:
        return values[0].load() == check.literal
    except Exception:  # malformed, or Python's == raises, as for a signalling NaN or an unhashable item
        return None
