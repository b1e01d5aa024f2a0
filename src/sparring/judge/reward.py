"""The judge by itself: one call for a verdict, and a reward function for other trainers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Self, cast

from sparring.errors import UsageError, require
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
    match answer:
        case str(text) | [*_, {"content": str(text)}]:
            return definitions(extract_code(text), wanted=[suite.entry])
        case [*_, {"content": [*parts]}]:
            return _code("".join(part.get("text", "") for part in parts), suite)
        case [*_, {"role": _}]:  # such as a call of a tool
            return ""
    raise UsageError(f"a completion must be a string or a list of chat messages, not {answer!r:.100}")


def _suite(tests: object, reference: object, setup: object, imports: object) -> Suite:
    """A data frame has NaN for what a row lacks."""
    code = [text if isinstance(text, str) else "" for text in (reference, setup)]
    lacking = imports is None or isinstance(imports, float)
    return _parsed(_texts(tests, "tests"), *code, () if lacking else _texts(imports, "imports"))


def _texts(value: object, what: str) -> tuple[str, ...]:
    texts = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (None,)
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"the {what} must be a list of strings, not {value!r:.100}")
    return cast(tuple[str, ...], texts)


@lru_cache(REMEMBERED_SUITES)
def _parsed(tests: tuple[str, ...], reference: str, setup: str, imports: tuple[str, ...]) -> Suite:
    return parse_suite(tests, reference=reference, setup=setup, imports=imports)
