"""The judge by itself: one call for a verdict, and a reward function for other trainers."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Self

from sparring.errors import require
from sparring.judge.extract import definitions, extract_code
from sparring.judge.python import Judge, Submission, Verdict
from sparring.judge.suite import Suite, parse_suite
from sparring.sandbox import Sandbox, SandboxSettings

Answer = str | Sequence[Mapping[str, Any]]  # text, or chat messages of which the last is the answer

REMEMBERED_SUITES = 8192


class PythonJudge:
    """Takes the fields of `SandboxSettings`. It starts on first use; threads, forks and pickles may share it."""

    def __init__(self, **limits: Any) -> None:
        self._limits = limits
        self._judge = Judge(Sandbox(SandboxSettings(**limits)))

    def check(
        self, code: str, tests: Sequence[str], *, reference: str = "", setup: str = "", imports: Sequence[str] = ()
    ) -> Verdict:
        """Runs `code`, as it is, against a list of asserts."""
        return self._judge.check([Submission(code, _suite(tests, reference, setup, imports))])[0]

    def reward(self, completions: Sequence[Answer], test_list: Sequence[Sequence[str]], **columns: Any) -> list[float]:
        """1 for each answer whose code passes all of its asserts, else 0. Every argument has an item per answer.

        The columns `code`, `test_setup_code` and `test_imports` are as in a task file. Others are ignored.
        """
        given = [columns.get(name) for name in ("code", "test_setup_code", "test_imports")]
        table = [test_list, *([None] * len(completions) if column is None else column for column in given)]
        require(
            all(len(column) == len(completions) for column in table) and not isinstance(completions, str),
            "give a list of completions, and for each of them a list of asserts in test_list",
        )
        suites = [_suite(*row) for row in zip(*table, strict=True)]
        submissions = [Submission(_code(a, suite), suite) for a, suite in zip(completions, suites, strict=True)]
        return [float(verdict.passed) for verdict in self._judge.stream(submissions)]

    def close(self) -> None:
        """Stops the sandbox's processes now. Otherwise they end with this one."""
        self._judge.sandbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._limits), ()


def _code(answer: Answer, suite: Suite) -> str:
    text = answer if isinstance(answer, str) else answer[-1].get("content") or ""
    return definitions(extract_code(text), wanted=[suite.entry])


def _suite(tests: Sequence[str], reference: str | None, setup: str | None, imports: Sequence[str] | None) -> Suite:
    require(not isinstance(tests, str), "the tests must be a list of asserts, not one string")
    return _parsed(tuple(tests), reference or "", setup or "", () if imports is None else tuple(imports))


@lru_cache(REMEMBERED_SUITES)
def _parsed(tests: tuple[str, ...], reference: str, setup: str, imports: tuple[str, ...]) -> Suite:
    return parse_suite(tests, reference=reference, setup=setup, imports=imports)
