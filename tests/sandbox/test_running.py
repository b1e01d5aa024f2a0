import zlib

import pytest

from sparring.errors import UsageError
from sparring.sandbox import Ending, Job, Plan, Result, Sandbox, SandboxSettings, Value


def test_results_come_back_in_input_order(sandbox: Sandbox) -> None:
    jobs = [Job(f"sum(range({300_000 * (n % 3)}))", calls=(str(n),)) for n in range(12)]
    assert [result.values for result in sandbox.run(jobs)] == [(Value.of(n),) for n in range(12)]


def test_a_call_that_raises_is_reported_and_does_not_stop_the_rest(sandbox: Sandbox) -> None:
    (result,) = sandbox.run([Job("f = lambda x: 6 // x", setup="two = 2", calls=("f(two)", "f(0)", "f(6)"))])
    assert result.values == (Value.of(3), None, Value.of(1))
    assert result.ending is Ending.EXCEPTION
    assert result.error.startswith("ZeroDivisionError: ")


def test_output_is_captured_and_the_main_guard_runs_only_on_request(sandbox: Sandbox) -> None:
    source = "import sys\nprint('é')\nif __name__ == '__main__': print('main', file=sys.stderr)"
    imported, script = sandbox.run([Job(source), Job(source, module="__main__")])
    assert imported.output == "é\n"
    assert sorted(script.output.split()) == ["main", "é"]


def test_lines_printed_before_a_kill_are_kept(sandbox: Sandbox) -> None:
    (result,) = sandbox.run([Job("print('so far')\nwhile True: pass", cpu_seconds=0.05)])
    assert (result.ending, result.output) == (Ending.TIMEOUT, "so far\n")


def test_each_read_of_an_input_is_a_fresh_copy(sandbox: Sandbox) -> None:
    job = Job("def p(g): g[0].pop(); return g", calls=("p(__input__(0))",) * 2, inputs=(Value.of([[1, 2]]),))
    assert sandbox.run([job])[0].values == (Value.of([[1]]),) * 2


def test_source_bytes_are_decoded_by_their_coding_line(sandbox: Sandbox) -> None:
    packed = zlib.compress(b"answer = 42").decode("latin-1")
    source = f"#coding:L1\nimport zlib\nexec(zlib.decompress(bytes({packed!r}, 'L1')))\nsign = 'ÿ'".encode("latin-1")
    assert sandbox.run([Job(source, calls=("answer", "sign"))])[0].values == (Value.of(42), Value.of("ÿ"))


def test_hashes_and_random_numbers_are_the_same_in_every_server(sandbox: Sandbox) -> None:
    job = Job("import random", calls=("hash('text')", "random.random()"))
    with Sandbox(SandboxSettings(workers=1)) as other:
        results = sandbox.run([job] * 3) + other.run([job])
    assert all(result.ending is Ending.FINISHED for result in results)
    assert len({result.values for result in results}) == 1


def test_nothing_carries_over_between_jobs(sandbox: Sandbox) -> None:
    sandbox.run([Job("import math; math.pi = 3; print('earlier')")] * 2)
    (result,) = sandbox.run([Job("import math, os", calls=("math.pi > 3", "os.pread(1, 99, 0)"))])
    assert result.values == (Value.of(True), Value.of(b""))


@pytest.mark.parametrize(
    "source",
    [
        "10**50000 // 7**20000",
        "import ast; ast.unparse(ast.parse('a')), ast.dump(ast.parse('a'))",
        "import dataclasses; dataclasses.make_dataclass('Point', ['x']).__doc__",
        "import difflib; list(difflib.unified_diff(['a'], ['b']))",
        "import typing; typing.get_type_hints(typing.TypedDict('Row', {'x': 'int'}))",
    ],
)
def test_what_python_imports_on_first_use_is_there(sandbox: Sandbox, source: str) -> None:
    (result,) = sandbox.run([Job(source)])
    assert result.ending is Ending.FINISHED, result.error


def test_the_usual_modules_work(sandbox: Sandbox) -> None:
    source = """
import dataclasses, datetime, hashlib, statistics, textwrap, unicodedata
@dataclasses.dataclass
class Point:
    x: "int"
"""
    calls = "Point(1).x", "datetime.datetime.strptime('02', '%m').month", "len(hashlib.md5().digest())"
    (result,) = sandbox.run([Job(source, calls=calls)])
    assert result.values == (Value.of(1), Value.of(2), Value.of(16)), result.error


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("while True: pass", Ending.TIMEOUT),
        ("sum(range(10**15))", Ending.TIMEOUT),
        ("import re; re.match('(a+)+$', 'a' * 99 + 'b')", Ending.TIMEOUT),
        ("import time\nwhile True: time.sleep(60)", Ending.TIMEOUT),
        (
            "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
            "while True:\n try: sum(range(10**15))\n except BaseException: pass",
            Ending.TIMEOUT,
        ),
        ("import _thread\nlock = _thread.allocate_lock()\nlock.acquire()\nlock.acquire()", Ending.TIMEOUT),
        ("bytearray(10**10)", Ending.MEMORY),
        ("hoard = []\nwhile True: hoard.append(bytes(10**6))", Ending.MEMORY),
        ("while True: print('x' * 99)", Ending.OUTPUT_LIMIT),
        (
            "import os, signal\nsignal.signal(signal.SIGXFSZ, signal.SIG_IGN)\nos.write(1, bytes(10**6))",
            Ending.OUTPUT_LIMIT,
        ),
        ("result = 'x' * 10**6", Ending.OUTPUT_LIMIT),
    ],
)
def test_runaway_programs_are_stopped_in_time(sandbox: Sandbox, source: str, ending: Ending) -> None:
    limit = 0.05 if ending is Ending.TIMEOUT else 1.0
    (result,) = sandbox.run([Job(source, calls=("result",), cpu_seconds=limit)])
    assert result.ending is ending
    assert limit / 2 < result.cpu_seconds < limit + 0.2 or ending is not Ending.TIMEOUT
    assert len(result.output) <= 64 * 1024


def test_a_program_that_times_out_holds_up_no_others() -> None:
    def twice(job: Job) -> Plan[Result]:
        yield job
        return (yield job)

    endless = Job("while True: pass", cpu_seconds=30)
    with Sandbox(SandboxSettings(workers=2)) as sandbox:
        finished = []

        def plan(number: int) -> Plan[None]:
            finished.append((yield from twice(endless if number == 0 else Job(""))).ending)
            if len(finished) == 20:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            list(sandbox.map(plan, range(21)))
    assert finished == [Ending.FINISHED] * 20


def test_equal_items_share_one_plan(sandbox: Sandbox) -> None:
    begun = []

    def square(number: int) -> Plan[object]:
        begun.append(number)
        return (yield Job("", calls=(f"{number} ** 2",))).values[0].load() if number else 0

    assert list(sandbox.map(square, [3, 0, 2, 3, 3, 1, 2])) == [9, 0, 4, 9, 9, 1, 4]
    assert begun == [3, 0, 2, 1]


def test_waiting_with_a_time_limit_returns_at_once(sandbox: Sandbox) -> None:
    source = "import _thread, time\ntime.sleep(99)\nlock = _thread.allocate_lock()\nlock.acquire()"
    assert sandbox.run([Job(source, calls=("lock.acquire(timeout=99)",))])[0].values == (Value.of(False),)


def test_a_program_too_large_for_its_memory_fails_by_itself(sandbox: Sandbox) -> None:
    huge, usual = sandbox.run([Job("#" * (130 << 20)), Job("")])
    assert (huge.loaded, usual.ending) == (False, Ending.FINISHED)


def test_limits_count_cpu_time_so_crowding_changes_no_result() -> None:
    job = Job("import time\nwhile time.process_time() < 0.06: pass", cpu_seconds=0.1)
    crowd = min(4 * Sandbox().workers, 32)
    with Sandbox(SandboxSettings(workers=crowd)) as sandbox:
        assert {result.ending for result in sandbox.run([job] * crowd)} == {Ending.FINISHED}


@pytest.mark.parametrize(
    "setting", [{"cpu_seconds": 0}, {"cpu_seconds": float("nan")}, {"memory_mb": 8}, {"output_kb": 0}, {"workers": 0}]
)
def test_settings_out_of_range_are_named(setting: dict[str, float]) -> None:
    with pytest.raises(UsageError, match=next(iter(setting))):
        SandboxSettings(**setting)


def test_each_interpreter_has_its_own_seeds_and_keeps_them(sandbox) -> None:
    jobs = [
        Job("import os, random", calls=("hash('a')", "random.random()", "os.getppid()"), interpreter=n)
        for n in (0, 1, 2)
    ]
    first, second = ([[value.load() for value in result.values] for result in sandbox.run(jobs)] for _ in range(2))
    assert [len(set(column)) for column in zip(*first, strict=True)] == [3, 3, 3]
    assert [row[:2] for row in first] == [row[:2] for row in second]


def test_further_interpreters_share_two_servers_however_many_workers_there_are() -> None:
    def plan(number):
        results = []
        for interpreter in (1, 2):
            results.append((yield Job("import os", calls=("os.getppid()", str(number)), interpreter=interpreter)))
        return [[value.load() for value in result.values] for result in results]

    with Sandbox(SandboxSettings(workers=8)) as sandbox:
        outcomes = list(sandbox.map(plan, range(20)))
    assert [[number for _, number in outcome] for outcome in outcomes] == [[n, n] for n in range(20)]
    assert len({server for outcome in outcomes for server, _ in outcome}) <= 4
