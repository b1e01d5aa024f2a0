import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from sparring.sandbox import Ending, Job, Sandbox, SandboxError, SandboxSettings, Value, worker

ONE_WORKER = SandboxSettings(workers=1)
ANSWER = Job("", calls=("6 * 7",))
BRIEFLY_BUSY = Job("import time\nwhile time.process_time() < 0.3: pass", calls=("6 * 7",))


def running() -> dict[int, int]:
    """The parent of each live process."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        try:
            state, parent = (path / "stat").read_text().rpartition(")")[2].split()[:2]
        except OSError:
            continue
        if state != "Z":
            parents[int(path.name)] = int(parent)
    return parents


def children(parent: int) -> list[int]:
    return [pid for pid, its_parent in running().items() if its_parent == parent]


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def server_of(sandbox: Sandbox) -> int:
    return sandbox._idle[0].process.pid


def sabotage(monkeypatch: pytest.MonkeyPatch, statement: str) -> None:
    """Run `statement` in each new fork server just before it starts serving."""
    prelude = f"from sparring.sandbox import landlock, seccomp, server\n{statement}\n"
    monkeypatch.setattr(worker, "_BOOT", worker._BOOT.replace("serve(*", prelude + "serve(*"))


@pytest.mark.parametrize("victim", ["server", "child"])
def test_a_job_whose_process_is_killed_from_outside_runs_again(victim: str) -> None:
    with Sandbox(ONE_WORKER) as sandbox:
        server = server_of(sandbox)

        def kill() -> None:
            wait_for(lambda: children(server))
            os.kill(server if victim == "server" else children(server)[0], signal.SIGKILL)

        killer = threading.Thread(target=kill)
        killer.start()
        (result,) = sandbox.run([BRIEFLY_BUSY])
        killer.join()
        assert server_of(sandbox) != server
    assert result.values == (Value.of(42),)


def test_a_stuck_server_is_replaced(monkeypatch: pytest.MonkeyPatch) -> None:
    with Sandbox(ONE_WORKER) as sandbox:
        os.kill(server_of(sandbox), signal.SIGSTOP)
        monkeypatch.setattr(worker, "GRACE_SECONDS", 0.0)
        monkeypatch.setattr("sparring.sandbox.pool.wall_seconds", lambda cpu_seconds: 1.0)
        assert sandbox.run([ANSWER])[0].values == (Value.of(42),)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise RuntimeError('no start')", "no start"),
        ("seccomp.Filter.install = None", "could not confine itself"),
        ("seccomp.Filter.install = lambda self: None", "self-test"),
        ("server._set_limits = lambda request: None", "self-test"),
        ("server.program.run = lambda request, reply: None", "self-test"),
    ],
)
def test_a_broken_sandbox_raises_and_runs_nothing(monkeypatch: pytest.MonkeyPatch, fault: str, message: str) -> None:
    sabotage(monkeypatch, fault)
    before = children(os.getpid())
    with pytest.raises(SandboxError, match=message):
        Sandbox(ONE_WORKER).run([ANSWER])
    assert set(children(os.getpid())) <= set(before)


def test_a_fault_after_the_start_raises_too(monkeypatch: pytest.MonkeyPatch) -> None:
    with Sandbox(ONE_WORKER) as sandbox:
        os.kill(server_of(sandbox), signal.SIGKILL)
        monkeypatch.setattr(sys, "executable", "/nonexistent/python")
        with pytest.raises(SandboxError, match="nonexistent"):
            sandbox.run([ANSWER])


def test_an_unsupported_system_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("sparring.sandbox.linux.SUPPORTED", False)
    with pytest.raises(SandboxError, match="needs 64-bit Linux"):
        Sandbox()


def test_no_process_is_left_by_a_timeout_or_by_closing() -> None:
    with Sandbox(ONE_WORKER) as sandbox:
        server = server_of(sandbox)
        assert sandbox.run([Job("while True: pass", cpu_seconds=0.02)])[0].ending is Ending.TIMEOUT
        assert children(server) == []
    assert server not in running()


def test_no_process_outlives_a_caller_that_is_killed() -> None:
    script = """
from sparring.sandbox import *
with Sandbox(SandboxSettings(workers=1, cpu_seconds=20)) as sandbox:
    print(flush=True)
    sandbox.run([Job("while True: pass")])
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as caller:
        try:
            caller.stdout.readline()
            (server,) = children(caller.pid)
            wait_for(lambda: children(server))
            family = {server, *children(server)}
        finally:
            caller.kill()
    wait_for(lambda: not family & running().keys())


def test_an_interrupted_batch_leaves_no_result_for_the_next(monkeypatch: pytest.MonkeyPatch) -> None:
    def interrupt(workers: object) -> None:
        raise KeyboardInterrupt

    with Sandbox(ONE_WORKER) as sandbox:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("sparring.sandbox.pool._wait", interrupt)
            sandbox.run([Job("while True: pass")])
        assert sandbox.run([ANSWER])[0].values == (Value.of(42),)


def test_a_sandbox_outlives_the_thread_that_started_it() -> None:
    sandbox = Sandbox(ONE_WORKER)
    starter = threading.Thread(target=sandbox.run, args=([ANSWER],))
    starter.start()
    starter.join()
    with sandbox:
        assert sandbox.run([ANSWER])[0].values == (Value.of(42),)


def test_a_forked_caller_does_not_share_its_parents_servers() -> None:
    script = """
import os
from sparring.sandbox import *
with Sandbox(SandboxSettings(workers=1)) as sandbox:
    child = os.fork()
    numbers = range(40) if child else range(40, 80)
    assert [r.values[0].load() for r in sandbox.run([Job("", calls=(str(n),)) for n in numbers])] == list(numbers)
    assert not child or os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=20)
