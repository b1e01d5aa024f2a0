from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pytest

from sparring.errors import UsageError
from sparring.judge.python import Judge, Status, Submission
from sparring.judge.suite import parse_suite
from sparring.sandbox import Job, Plan, Sandbox, SandboxSettings

DOUBLE = "def double(x): return 2 * x"
SUITE = parse_suite(["assert double(0) == 0", "assert double(2) == 4", "assert double(3) == 6"], reference=DOUBLE)


class RecordingSandbox(Sandbox):
    def __init__(self, settings: SandboxSettings) -> None:
        super().__init__(settings)
        self.jobs: list[Job] = []

    def map(self, plan: Callable, items: Sequence) -> Iterator:
        def recorded(item: object) -> Plan:
            steps, result = plan(item), None
            while True:
                try:
                    self.jobs.append(job := steps.send(result))
                except StopIteration as end:
                    return end.value
                result = yield job

        return super().map(recorded, items)


@pytest.fixture
def hasty() -> Iterator[RecordingSandbox]:
    with RecordingSandbox(SandboxSettings(cpu_seconds=0.2, workers=1)) as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    ("code", "status", "tests", "error"),
    [
        (DOUBLE, Status.PASSED, (True, True, True), ""),
        ("def double(x): return x * x", Status.WRONG_ANSWER, (True, True, False), "assert double(3) == 6"),
        ("def double(x) return x", Status.SYNTAX_ERROR, (False, False, False), "line 1"),
        ("def double(x): return 2 * x * x // x", Status.EXCEPTION, (False, True, True), "ZeroDivisionError"),
        ("def twice(x): return 2 * x", Status.EXCEPTION, (False, False, False), "'double' is not defined"),
        ("def double(x): return double(x)", Status.EXCEPTION, (False, False, False), "RecursionError"),
        ("def double(x): return input()", Status.EXCEPTION, (False, False, False), "EOFError"),
        ("def double(x): return x and bytes(10**10)", Status.MEMORY, (True, False, False), "MemoryError"),
        ("while True: print('x' * 999)", Status.OUTPUT_LIMIT, (False, False, False), "more than"),
        ("import os; os.fork()", Status.DENIED_CALL, (False, False, False), "system call"),
        ("import ctypes; ctypes.string_at(0)", Status.CRASH, (False, False, False), "signal 11"),
    ],
)
def test_a_verdict_says_what_happened(
    judge: Judge, code: str, status: Status, tests: tuple[bool, ...], error: str
) -> None:
    (verdict,) = judge.check([Submission(code, SUITE)])
    assert (verdict.status, verdict.tests, verdict.passed) == (status, tests, status == "passed")
    assert error in verdict.error
    assert verdict.cpu_seconds > 0


def test_prints_are_kept_and_a_main_guard_does_not_run(judge: Judge) -> None:
    (verdict,) = judge.check([Submission(f"{DOUBLE}\nprint(double(4))\nif __name__ == '__main__': input()", SUITE)])
    assert (verdict.status, verdict.output) == (Status.PASSED, "8\n")


def test_a_timeout_keeps_the_tests_that_had_passed(hasty: Sandbox) -> None:
    (verdict,) = Judge(hasty).check([Submission("def double(x):\n while x == 3: pass\n return 2 * x", SUITE)])
    assert (verdict.status, verdict.tests) == (Status.TIMEOUT, (True, True, False))


def test_identical_submissions_run_once_and_no_reference_runs_unasked(hasty: RecordingSandbox) -> None:
    right, wrong = Submission(DOUBLE, SUITE), Submission("double = abs", SUITE)
    assert [verdict.passed for verdict in Judge(hasty).check([right, wrong, right])] == [True, False, True]
    assert [job.source for job in hasty.jobs] == [right.code, wrong.code]


def test_a_slow_reference_is_timed_once_and_raises_its_own_tasks_limit(hasty: RecordingSandbox) -> None:
    def busy(seconds: float) -> str:
        return f"import time\nwhile time.process_time() < {seconds}: pass\n{DOUBLE}"

    slow, judge = parse_suite(["assert double(1) == 2"], reference=busy(0.15)), Judge(hasty)
    verdicts = judge.check([Submission(busy(0.25), slow), Submission(busy(0.25), SUITE)])
    verdicts += judge.check([Submission(busy(0.26), slow), Submission(busy(9), slow)])
    assert [verdict.status for verdict in verdicts] == ["passed", "timeout", "passed", "timeout"]
    assert [job.source for job in hasty.jobs].count(slow.reference) == 1


def test_a_slow_program_that_is_the_reference_runs_to_its_end_only_once(hasty: RecordingSandbox) -> None:
    reference = f"import time\nwhile time.process_time() < 0.3: pass\n{DOUBLE}"
    suite = parse_suite(["assert double(1) == 2"], reference=reference)
    assert Judge(hasty).check([Submission(f"# mine\r\n{reference}", suite)])[0].passed
    assert [job.cpu_seconds > 0.3 for job in hasty.jobs] == [False, True]


def test_verdicts_are_the_same_idle_and_with_four_workers_to_a_core() -> None:
    work = "import time\nwhile time.process_time() < {}: pass\n" + DOUBLE + "  # {}"
    crowd = min(4 * Sandbox().workers, 16)
    submissions = [Submission(work.format(0.08 if n % 4 else 9, n), SUITE) for n in range(crowd)]
    for workers in (1, crowd):
        with Sandbox(SandboxSettings(cpu_seconds=0.15, workers=workers)) as sandbox:
            statuses = [verdict.status for verdict in Judge(sandbox).check(submissions)]
        assert statuses == ["passed" if n % 4 else "timeout" for n in range(crowd)]


def test_expected_values_never_share_a_job_with_the_program(hasty: RecordingSandbox) -> None:
    asserts = ["assert f(1) == 'secret'", "assert f(2).startswith('secret'), 'secret'", "assert 'secret' in f(3)"]
    suite = parse_suite(asserts, reference="def f(x): return 'secret'")
    (verdict,) = Judge(hasty).check([Submission("def f(x): return 'sec' + 'ret'", suite)])
    assert verdict.passed
    assert [("def f" in repr(job), "secret" in repr(job)) for job in hasty.jobs] == [(True, False), (False, True)]


def test_code_from_a_task_file_is_confined_too(judge: Judge, tmp_path: Path) -> None:
    suite = parse_suite([f"assert double(1) == open('{tmp_path}/made', 'w').write('ab')"], reference=DOUBLE)
    assert not judge.check([Submission(DOUBLE, suite)])[0].passed
    assert not list(tmp_path.iterdir())


def test_tests_that_cannot_start_raise_instead_of_failing_the_program() -> None:
    suite = parse_suite(["assert double('a') == shlex.quote('aa')"], reference=DOUBLE)
    with Sandbox(SandboxSettings(workers=1, landlock=False)) as sandbox, pytest.raises(UsageError, match="shlex"):
        Judge(sandbox).check([Submission(DOUBLE, suite)])


def test_a_check_that_raises_says_why(judge: Judge) -> None:
    suite = parse_suite(["assert [item.real for item in f()] == [1]"])
    (verdict,) = judge.check([Submission("f = lambda: [object()]", suite)])
    assert verdict.status is Status.WRONG_ANSWER and "cannot leave the sandbox" in verdict.error


def test_a_result_too_large_to_check_is_the_programs_failure() -> None:
    forger = r"""
import os
for descriptor in range(3, 1024):
    try: [os.write(descriptor, part) for part in [b'=null\n=', *[b'1' * 2**20] * 30, b'\n']]
    except OSError: pass
os._exit(0)
"""
    with Sandbox(SandboxSettings(memory_mb=64, output_kb=32768, workers=1)) as sandbox:
        (verdict,) = Judge(sandbox).check([Submission(forger, parse_suite(["assert f(1) > 0"]))])
    assert verdict.status is Status.WRONG_ANSWER
