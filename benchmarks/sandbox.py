"""Times the judge on small programs, beside EvalPlus, human-eval, a fresh interpreter and a bare fork.

Every trial has a process of its own, pinned to its cores. The peers confine nothing, and run only the programs below.
They need `pip install --no-deps evalplus human-eval`, and are left out if missing. Linux only.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

ROUNDS = 5
PROGRAMS = [  # each defines f, and comes with the arguments and results of three tests
    (
        "def f(xs):\n\tout = []\n\tfor x in xs:\n\t\tif x % 2 == 0:\n\t\t\tout.append(x * x)\n\treturn out",
        [(([1, 2, 3, 4],), [4, 16]), (([],), []), (([6, 7],), [36])],
    ),
    (
        "def f(a, b):\n    while b:\n        a, b = b, a % b\n    return a",
        [((12, 18), 6), ((7, 5), 1), ((0, 9), 9)],
    ),
    (
        "def f(text):\n    return ' '.join(word.capitalize() for word in reversed(text.split()))",
        [(("a b",), "B A"), (("",), ""), (("one two",), "Two One")],
    ),
    (
        "def f(xs):\n    return min(xs), max(xs)",
        [(([3, 1, 2],), (1, 3)), (([5],), (5, 5)), (([0, -1],), (-1, 0))],
    ),
]
BARE_FORK = """
import os, sys, time
scripts = sys.stdin.read().split("\\0")
started = time.perf_counter()
for script in scripts:
    if not (child := os.fork()):
        exec(script, {})
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
print(time.perf_counter() - started)
"""


def programs(count):
    """All different, so that none is judged from memory."""
    return [(f"{PROGRAMS[n % 4][0]}\n# {n}\n", PROGRAMS[n % 4][1]) for n in range(count)]


def asserts(tests):
    return [f"assert f({', '.join(map(repr, arguments))}) == {result!r}" for arguments, result in tests]


def timed(check, count):
    """Seconds for each program."""
    started = perf_counter()
    assert all(check(code, tests) for code, tests in programs(count))
    return {"seconds": (perf_counter() - started) / count}


def sparring(*, endless=0, **limits):
    from sparring.judge.python import Judge, Submission
    from sparring.judge.suite import parse_suite
    from sparring.sandbox import Sandbox, SandboxSettings

    suites = [parse_suite(asserts(tests), reference=code) for code, tests in PROGRAMS]
    with Sandbox(SandboxSettings(**limits)) as sandbox:
        batch = [Submission(code, suites[n % 4]) for n, (code, _) in enumerate(programs(600 * sandbox.workers))]
        batch[:endless] = [Submission("while True: pass", suites[0])] * endless
        started, own = perf_counter(), process_time()
        assert sum(verdict.passed for verdict in Judge(sandbox).check(batch)) == len(batch) - endless
        return {"seconds": (perf_counter() - started) / len(batch), "caller": (process_time() - own) / len(batch)}


def evalplus():
    from evalplus.eval import untrusted_check

    def check(code, tests):
        inputs, expected = zip(*tests, strict=True)
        return untrusted_check("mbpp", code, inputs, "f", expected, 0, [0] * 3, fast_check=True)[0] == "pass"

    return timed(check, 60)


def human_eval():
    from human_eval.execution import check_correctness

    def check(code, tests):
        test = "def check(f):\n    " + "\n    ".join(asserts(tests))
        return check_correctness({"task_id": 0, "prompt": "", "test": test, "entry_point": "f"}, code, 3)["passed"]

    return timed(check, 40)


def fresh_interpreter():
    def check(code, tests):
        return subprocess.run([sys.executable, "-I", "-S", "-c", code + "\n".join(asserts(tests))]).returncode == 0

    return timed(check, 40)


def bare_fork():
    """The floor: the smallest interpreter forks, and the child runs the program and its asserts, unconfined."""
    scripts = [code + "\n".join(asserts(tests)) for code, tests in programs(600)]
    seconds = subprocess.check_output([sys.executable, "-I", "-S", "-c", BARE_FORK], input="\0".join(scripts).encode())
    return {"seconds": float(seconds) / len(scripts)}


TRIALS = {
    "Sparring": sparring,
    "Sparring without Landlock": partial(sparring, landlock=False),
    "Sparring, one endless loop": partial(sparring, endless=1),
    "EvalPlus": evalplus,
    "human-eval": human_eval,
    "fresh interpreter": fresh_interpreter,
    "bare fork": bare_fork,
}


def measure(trial, cores=1, resident_gib=0):
    command = [sys.executable, __file__, "--trial", trial, str(cores), str(resident_gib)]
    rounds = [json.loads(subprocess.check_output(command)) for _ in range(ROUNDS)]
    return {name: median(row[name] for row in rounds) for name in rounds[0]}


def run_trial(trial, cores, resident_gib):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    ballast = b"x" * (int(resident_gib) << 30)
    print(json.dumps(TRIALS[trial]()))
    del ballast


def references(tasks):
    """The whole command on a task file's own solutions, and the CPU time of the slowest."""
    from sparring.tasks.rows import read_rows

    rows = [{"task_id": row.task_id(), "solution": row.program("code")} for row in read_rows(tasks)]
    with tempfile.TemporaryDirectory() as folder:
        (samples := Path(folder, "samples.json")).write_text(json.dumps(rows))
        started = perf_counter()
        command = [sys.executable, "-m", "sparring", "judge", "python", samples, "--tasks", tasks, "--json"]
        verdicts = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
        seconds = perf_counter() - started
    passed = sum(verdict["passed"] for verdict in verdicts)
    return f"{passed} of {len(rows)} references", seconds, "slowest task", max(v["cpu_seconds"] for v in verdicts), None


def comparisons(tasks):
    """Workload, seconds, peer, the peer's seconds, and the least ratio that we aim for."""
    ours, floor = measure("Sparring"), measure("bare fork")["seconds"]
    alone = ours["seconds"]
    peers = [name for name in ("EvalPlus", "human-eval") if find_spec(name.lower().replace("-", "_"))]
    for peer in [*peers, "fresh interpreter"]:
        yield "one core", alone, peer, measure(peer)["seconds"], 3
    yield "one core", alone, "bare fork", floor, 0.5
    yield "one core, without Landlock", measure("Sparring without Landlock")["seconds"], "bare fork", floor, 0.5
    yield "the caller's own share", ours["caller"], "all of it", alone, None
    heavy = measure("Sparring", resident_gib=2)["seconds"]
    yield "2 GiB in the caller", heavy, "a small caller", alone, 0.9
    for peer in peers[:1]:
        yield "2 GiB in the caller", heavy, peer, measure(peer, resident_gib=2)["seconds"], 3
    available = len(os.sched_getaffinity(0))
    for cores in [2**n for n in range(1, available.bit_length())]:
        shared = measure("Sparring", cores)["seconds"]
        yield f"{cores} cores", shared, "one core", alone, 0.85 * cores
        if cores == 2:
            yield "2 cores, one endless loop", measure("Sparring, one endless loop", 2)["seconds"], "none", shared, None
    if tasks:
        yield references(tasks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=Path, help="also time `sparring judge python` on this file's references")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    parser.add_argument("--trial", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.trial:
        multiprocessing.set_start_method("fork")  # for the peers, which are many times slower with a fork server
        return run_trial(*options.trial)
    if not options.json:
        print(f"{'workload':<28}{'ms':>9}  {'against':<19}{'ms':>9}{'ratio':>8}{'target':>8}")
    for workload, seconds, peer, peer_seconds, target in comparisons(options.tasks):
        row = {"workload": workload, "seconds": seconds, "peer": peer, "peer_seconds": peer_seconds}
        row |= {"ratio": peer_seconds / seconds, "target": target}
        line = f"{workload:<28}{seconds * 1e3:9.2f}  {peer:<19}{peer_seconds * 1e3:9.2f}{row['ratio']:8.2f}"
        print(json.dumps(row) if options.json else f"{line}{target or '':>8}", flush=True)
    return None


if __name__ == "__main__":
    main()
