"""The sandbox as callers see it: a pool of fork servers that share out a batch of jobs."""

import os
import platform
import selectors
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from sparring.sandbox import landlock, linux
from sparring.sandbox.jobs import Job, Plan, Result, SandboxError, SandboxSettings
from sparring.sandbox.protocol import Request
from sparring.sandbox.selftest import self_test
from sparring.sandbox.worker import Worker

T = TypeVar("T")
Item = TypeVar("Item", bound=Hashable)

ATTEMPTS = 3
"""A job that meets a fault runs again on a fresh server; the last fault is raised."""

MAX_DEFAULT_WORKERS = 64


def wall_seconds(cpu_seconds: float) -> float:
    """The backstop for a program that blocks. It is generous, so that a busy machine changes no result."""
    return 2 + 20 * cpu_seconds


@dataclass(frozen=True)
class _Step(Generic[T]):
    number: int
    plan: Plan[T]
    request: Request
    faults: int = 0


class Sandbox:
    """Runs jobs in confined processes. Servers start when they are first needed, and stop on `close`."""

    def __init__(self, settings: SandboxSettings | None = None) -> None:
        if not linux.SUPPORTED:
            raise SandboxError(
                f"The sandbox needs 64-bit Linux on {' or '.join(linux.MACHINES)}, and this is {platform.system()} "
                f"on {platform.machine()}. Run Sparring in a Linux container or virtual machine."
            )
        self.settings = settings or SandboxSettings()
        self.workers = self.settings.workers or min(len(os.sched_getaffinity(0)), MAX_DEFAULT_WORKERS)
        self.landlock = self.settings.landlock and landlock.available()
        self._idle: list[Worker] = []
        self._owner = os.getpid()
        self._tested = False
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        self.run([])  # fail now if confinement does not hold
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """One result per job, in order. Raises `SandboxError` if the sandbox itself fails."""
        return list(self._tested_dispatch(map(_alone, jobs)))

    def map(self, plan: Callable[[Item], Plan[T]], items: Sequence[Item]) -> Iterator[T]:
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
        with self._turn():
            self._stop_idle()

    def _turn(self) -> AbstractContextManager[object]:
        if self._owner != os.getpid():  # forked: sharing the parent's servers would mix up results
            self._owner, self._idle, self._lock = os.getpid(), [], threading.RLock()
        return self._lock

    def _stop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _tested_dispatch(self, plans: Iterator[Plan[T]]) -> Generator[T, None, None]:
        with self._turn():
            try:
                if not self._tested:
                    self_test(lambda jobs: list(self._dispatch(map(_alone, jobs))), self.settings)
                    self._tested = True
                yield from self._dispatch(plans)
            except SandboxError:
                self._stop_idle()
                raise

    def _dispatch(self, plans: Iterator[Plan[T]]) -> Iterator[T]:
        """A worker that comes free goes on with its plan, or begins the next. No plan waits for another."""
        unstarted = enumerate(plans)
        busy: dict[Worker, _Step[T]] = {}
        outcomes: dict[int, T] = {}
        due = 0

        def start(step: _Step[T]) -> None:
            try:
                worker = self._idle.pop() if self._idle and not step.faults else Worker(landlock=self.landlock)
                busy[worker] = step
                worker.submit(step.request)
            except OSError as error:
                raise SandboxError(f"The sandbox could not start a job: {error}") from error

        def advance(number: int, plan: Plan[T], result: Any) -> None:
            try:
                start(_Step(number, plan, self._request(plan.send(result))))
            except StopIteration as end:
                outcomes[number] = end.value

        try:
            while True:
                while len(busy) < self.workers and (following := next(unstarted, None)):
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
                        self._idle.append(worker)
                        advance(step.number, step.plan, result)
        finally:
            for worker in busy:  # interrupted: a later batch must not get these jobs' results
                worker.close()

    def _request(self, job: Job) -> Request:
        cpu_seconds = float(job.cpu_seconds or self.settings.cpu_seconds)
        return Request(
            job.source,
            job.setup,
            tuple(job.calls),
            tuple(value.data for value in job.inputs),
            job.module,
            cpu_seconds,
            wall_seconds(cpu_seconds),
            self.settings.memory_mb << 20,
            self.settings.output_kb << 10,
        )


def _alone(job: Job) -> Plan[Result]:
    return (yield job)


def _wait(workers: list[Worker]) -> list[Worker]:
    """Block until some workers have answered, died or passed their deadline."""
    first = min(workers, key=lambda worker: worker.deadline)
    with selectors.PollSelector() as selector:
        for worker in workers:
            selector.register(worker, selectors.EVENT_READ, worker)
        ready = selector.select(first.deadline - time.monotonic())
    return [key.data for key, _ in ready] or [first]
