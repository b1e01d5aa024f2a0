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
    return sandbox._idle[0][0].process.pid


def sabotage(monkeypatch: pytest.MonkeyPatch, statement: str) -> None:
    """Run `statement` in each new fork server just before it starts serving."""
    prelude = f"from sparring.sandbox import landlock, linux, server, watchdog\n{statement}\n"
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
        monkeypatch.setattr("sparring.sandbox.worker.wall_seconds", lambda cpu_seconds: 1.0)
        assert sandbox.run([ANSWER])[0].values == (Value.of(42),)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise RuntimeError('no start')", "no start"),
        ("linux.Confinement.enter = None", "could not confine itself"),
        ("linux.Confinement.enter = lambda self, seconds: None", "self-test.*starts a process"),
        ("landlock.restrict = lambda: None; sys.argv[-4] = '1'", "self-test.*reads a file"),
        ("linux.resource.setrlimit = lambda kind, limits: None", "self-test.*too much memory"),
        ("watchdog.Watchdog._tick = lambda *arguments: None", "self-test.*too long"),
        ("server.program.run = lambda request, reply: sys.modules.update(program=0)", "self-test"),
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
        monkeypatch.setattr(sandbox, "python", "/nonexistent/python")
        with pytest.raises(SandboxError, match="nonexistent"):
            sandbox.run([ANSWER])


def test_an_unsupported_system_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("sparring.sandbox.pool.SUPPORTED", False)
    with pytest.raises(SandboxError, match="64-bit Linux"):
        Sandbox()


def test_no_process_is_left_by_a_timeout_or_by_closing() -> None:
    with Sandbox(ONE_WORKER) as sandbox:
        server = server_of(sandbox)
        assert sandbox.run([Job("while True: pass", cpu_seconds=0.02)])[0].ending is Ending.TIMEOUT
        assert children(server) == []
    assert server not in running()


@pytest.mark.parametrize("with_server", [False, True])
def test_no_process_outlives_a_caller_that_is_killed(tmp_path: Path, with_server: bool) -> None:
    script = """
from sparring.sandbox import *
with Sandbox(SandboxSettings(workers=1, cpu_seconds=20)) as sandbox:
    print(flush=True)
    sandbox.run([Job("try: open('kept', 'w')\\nfinally:\\n while True: pass")])
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment) as caller:
        try:
            caller.stdout.readline()
            (server,) = children(caller.pid)
            wait_for(lambda: children(server))
            family = {server, *children(server)}
            if with_server:
                os.kill(caller.pid, signal.SIGSTOP)
                os.kill(server, signal.SIGKILL)
        finally:
            caller.kill()
    wait_for(lambda: not family & running().keys())
    assert with_server or not list(tmp_path.iterdir())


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


def test_a_suspended_run_does_not_time_out(monkeypatch: pytest.MonkeyPatch) -> None:
    with Sandbox(ONE_WORKER) as sandbox:
        server = server_of(sandbox)
        monkeypatch.setattr("sparring.sandbox.worker.wall_seconds", lambda cpu_seconds: 1.5)

        def suspend() -> None:
            wait_for(lambda: children(server))
            os.killpg(server, signal.SIGSTOP)
            time.sleep(1.6)
            os.killpg(server, signal.SIGCONT)

        scheduler = threading.Thread(target=suspend)
        scheduler.start()
        (result,) = sandbox.run([BRIEFLY_BUSY])
        scheduler.join()
    assert result.ending is Ending.FINISHED


def test_a_stalled_program_meets_the_wall_clock(monkeypatch: pytest.MonkeyPatch) -> None:
    with Sandbox(ONE_WORKER) as sandbox:
        monkeypatch.setattr("sparring.sandbox.worker.wall_seconds", lambda cpu_seconds: 0.1)
        (result,) = sandbox.run([Job("while True: pass", cpu_seconds=60)])
    assert (result.ending, result.error) == (Ending.TIMEOUT, "still waiting after 0.1 s")


def test_the_watchdog_limits_memory_where_the_kernel_does_not(monkeypatch: pytest.MonkeyPatch) -> None:
    """As on macOS, but with Linux's figures."""
    sabotage(
        monkeypatch,
        """
import os, resource
limit, usage = resource.setrlimit, linux.Confinement.usage
resource.setrlimit = lambda kind, limits: kind == resource.RLIMIT_AS or limit(kind, limits)
landlock.library_paths = lambda paths=landlock.library_paths: [*paths(), "/proc"]
resident = lambda pid: int(open(f"/proc/{pid}/statm").read().split()[1]) * 4096
linux.Confinement.usage = lambda self, pid: (usage(self, pid)[0], resident(pid))
linux.Confinement.peak_memory = lambda self, usage: usage.ru_maxrss * 1024
""",
    )
    sandbox = Sandbox(SandboxSettings(workers=1, memory_mb=64, cpu_seconds=5))
    if not sandbox.landlock:
        pytest.skip("this kernel has no Landlock")
    with sandbox:
        held, brief, modest = sandbox.run(
            [Job("hoard = b'x' * 10**8\nwhile True: pass"), Job("b'x' * (65 << 20)"), Job("b'x' * 10**7")]
        )
    assert (held.ending, brief.ending, modest.ending) == (Ending.MEMORY, Ending.MEMORY, Ending.FINISHED)
    assert held.cpu_seconds < 5


def test_a_caller_without_standard_streams_can_use_the_sandbox() -> None:
    script = """
import os
from sparring.sandbox import *
os.closerange(0, 3)
assert Sandbox().run([Job("print(1)", calls=("2",))])[0].values == (Value.of(2),)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=20)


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
