"""The sandbox as callers see it: a pool of fork servers that share out a batch of jobs."""

import os
import platform
import select
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

from sparring.sandbox import landlock
from sparring.sandbox.interpreter import executable
from sparring.sandbox.jobs import Job, Plan, Result, SandboxError, SandboxSettings
from sparring.sandbox.selftest import self_test
from sparring.sandbox.syscalls import MACHINES
from sparring.sandbox.worker import Worker

ATTEMPTS = 3
"""A job that meets a fault runs again on a fresh server; the last fault is raised."""

MAX_DEFAULT_WORKERS = 64
FURTHER_SERVERS = 2
"""For each interpreter but the first. One for every worker would run a large machine out of file descriptors."""

SUPPORTED = sys.platform == "darwin" or (
    sys.platform == "linux" and platform.machine() in MACHINES and sys.maxsize > 2**32
)


def usable_cores() -> int:
    return (os.cpu_count() or 1) if sys.platform == "darwin" else len(os.sched_getaffinity(0))


def default_workers(sandboxes: int = 1) -> int:
    """For each of so many sandboxes on this machine."""
    return min(-(-usable_cores() // sandboxes), MAX_DEFAULT_WORKERS)


@dataclass(frozen=True)
class _Step[T]:
    number: int
    plan: Plan[T]
    job: Job
    faults: int = 0


class Sandbox:
    """Runs jobs in confined processes. Servers start when they are first needed, and stop on `close`.

    Threads may share one. Each call then runs up to `workers` programs at once, and waits for no other call.
    """

    def __init__(self, settings: SandboxSettings | None = None) -> None:
        if not SUPPORTED:
            raise SandboxError(
                f"The sandbox needs macOS, or 64-bit Linux on {' or '.join(MACHINES)}, and this is "
                f"{platform.system()} on {platform.machine()}. Run Sparring in a Linux container or virtual machine."
            )
        self.settings = settings or SandboxSettings()
        self.workers = self.settings.workers or default_workers()
        self.python = executable(self.settings.python)
        self.landlock = self.settings.landlock and landlock.available()
        self.files = self.landlock or sys.platform == "darwin"
        """Whether programs can import the whole standard library, and have a scratch folder."""
        self._idle: defaultdict[int, list[Worker]] = defaultdict(list)  # by interpreter
        self._owner = os.getpid()
        self._tested = False

    def __enter__(self) -> Self:
        self.run([])  # fail now if confinement does not hold
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def layers(self) -> dict[str, bool]:
        """Each layer of confinement on this system, and whether it is in use."""
        if sys.platform == "darwin":
            return dict.fromkeys(
                ["fork server", "rlimits", "watchdog", "memory watchdog", "Seatbelt", "scratch folder"], True
            )
        always = dict.fromkeys(["fork server", "rlimits", "watchdog", "seccomp"], True)
        return always | {"Landlock": self.landlock, "scratch folder": self.files}

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """One result per job, in order. Raises `SandboxError` if the sandbox itself fails."""
        return list(self._tested_dispatch(map(_alone, jobs)))

    def map[Item: Hashable, T](self, plan: Callable[[Item], Plan[T]], items: Sequence[Item]) -> Iterator[T]:
        """Carry out `plan(item)` for all items side by side, once for equal ones, and yield the outcomes in order."""
        numbers: dict[Item, int] = {}
        order = [numbers.setdefault(item, len(numbers)) for item in items]
        uses = Counter(order)
        kept: dict[int, T] = {}
        with closing(self._tested_dispatch(map(plan, numbers))) as outcomes:
            for number in order:
                if number not in kept:
                    kept[number] = next(outcomes)
                uses[number] -= 1
                yield kept[number] if uses[number] else kept.pop(number)

    def close(self) -> None:
        for interpreter in list(self._idle):
            while worker := self._take_idle(interpreter):
                worker.close()

    def _take_idle(self, interpreter: int) -> Worker | None:
        if self._owner != os.getpid():  # forked: sharing the parent's servers would mix up results
            self._owner, self._idle = os.getpid(), defaultdict(list)
        try:
            return self._idle[interpreter].pop()
        except IndexError:
            return None

    def _tested_dispatch[T](self, plans: Iterator[Plan[T]]) -> Generator[T, None, None]:
        try:
            if not self._tested:
                self_test(lambda jobs: list(self._dispatch(map(_alone, jobs))), self.settings)
                self._tested = True
            yield from self._dispatch(plans)
        except SandboxError:
            self.close()
            raise

    def _dispatch[T](self, plans: Iterator[Plan[T]]) -> Iterator[T]:
        """A worker that comes free goes on with its plan, or begins the next. No plan waits for another."""
        unstarted = enumerate(plans)
        busy: dict[Worker, _Step[T]] = {}
        queued: list[_Step[T]] = []  # for a server of their interpreter
        outcomes: dict[int, T] = {}
        due = 0

        def start(step: _Step[T]) -> None:
            seed = step.job.interpreter
            if seed and sum(other.job.interpreter == seed for other in busy.values()) == FURTHER_SERVERS:
                queued.append(step)
                return
            try:
                idle = self._take_idle(seed)
                if idle and step.faults:  # whatever ended one server may have ended all
                    idle.close()
                    idle = None
                worker = idle or Worker(self.settings, self.python, files=self.files, seed=seed)
                busy[worker] = step
                worker.submit(step.job)
            except OSError as error:
                raise SandboxError(f"The sandbox could not start a job: {error}") from error

        def advance(number: int, plan: Plan[T], result: Any) -> None:
            try:
                start(_Step(number, plan, plan.send(result)))
            except StopIteration as end:
                outcomes[number] = end.value

        try:
            while True:
                while len(busy) + len(queued) < self.workers and (following := next(unstarted, None)):
                    advance(*following, None)
                while due in outcomes:
                    yield outcomes.pop(due)
                    due += 1
                if not busy:
                    return
                for worker in _wait(list(busy)):
                    step = busy[worker]
                    try:
                        result = worker.collect()
                    except SandboxError as fault:
                        if step.faults + 1 == ATTEMPTS:
                            raise SandboxError(f"The sandbox failed {ATTEMPTS} times on one job: {fault}") from None
                        del busy[worker]
                        worker.close()
                        start(replace(step, faults=step.faults + 1))
                    else:
                        del busy[worker]
                        self._idle[step.job.interpreter].append(worker)
                        for _ in range(len(queued)):
                            start(queued.pop(0))
                        advance(step.number, step.plan, result)
        finally:
            for worker in busy:  # interrupted: a later batch must not get these jobs' results
                worker.close()


def _alone(job: Job) -> Plan[Result]:
    return (yield job)


def _wait(workers: list[Worker]) -> list[Worker]:
    """Block until some workers have answered, died or passed their deadline."""
    first = min(workers, key=attrgetter("deadline"))
    by_descriptor = {worker.descriptor: worker for worker in workers}
    poll = select.poll()
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    ready = poll.poll(1000 * max(0, first.deadline - time.monotonic()))
    return [by_descriptor[descriptor] for descriptor, _ in ready] or [first]
