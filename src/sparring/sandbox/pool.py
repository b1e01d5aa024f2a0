"""The sandbox as callers see it: a pool of fork servers that share out a batch of jobs."""

import os
import platform
import selectors
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import Self

from sparring.sandbox import landlock, linux
from sparring.sandbox.jobs import Job, Result, SandboxError, SandboxSettings
from sparring.sandbox.protocol import Request
from sparring.sandbox.selftest import self_test
from sparring.sandbox.worker import Worker

ATTEMPTS = 3
"""A job that meets a fault runs again on a fresh server; the last fault is raised."""

MAX_DEFAULT_WORKERS = 64


def wall_seconds(cpu_seconds: float) -> float:
    """The backstop for a program that blocks. It is generous, so that a busy machine changes no result."""
    return 2 + 20 * cpu_seconds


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
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self.run([])  # fail now if confinement does not hold
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        """One result per job, in order. Raises `SandboxError` if the sandbox itself fails."""
        with self._lock:
            if self._owner != os.getpid():  # forked: sharing the parent's servers would mix up results
                self._owner, self._idle = os.getpid(), []
            try:
                if not self._tested:
                    self_test(self._dispatch, self.settings)
                    self._tested = True
                return self._dispatch(jobs)
            except SandboxError:
                self._stop_idle()
                raise
            except OSError as error:
                self._stop_idle()
                raise SandboxError(f"The sandbox could not start a job: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._stop_idle()

    def _stop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _dispatch(self, jobs: Sequence[Job]) -> list[Result]:
        """Hand each job to whichever worker is free first."""
        waiting = deque(range(len(jobs)))
        busy: dict[Worker, int] = {}
        faults: Counter[int] = Counter()
        results: dict[int, Result] = {}
        try:
            while waiting or busy:
                while waiting and len(busy) < self.workers:
                    index = waiting.popleft()
                    reuse = self._idle and not faults[index]
                    worker = self._idle.pop() if reuse else Worker(landlock=self.landlock)
                    busy[worker] = index
                    worker.submit(self._request(jobs[index]))
                for worker in _wait(list(busy)):
                    index = busy[worker]
                    try:
                        results[index] = worker.collect()
                        self._idle.append(worker)
                    except SandboxError as fault:
                        worker.close()
                        faults[index] += 1
                        if faults[index] == ATTEMPTS:
                            raise SandboxError(f"The sandbox failed {ATTEMPTS} times on one job: {fault}") from None
                        waiting.appendleft(index)
                    del busy[worker]
        finally:
            for worker in busy:  # interrupted: a later batch must not get these jobs' results
                worker.close()
        return [results[index] for index in range(len(jobs))]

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


def _wait(workers: list[Worker]) -> list[Worker]:
    """Block until some workers have answered, died or passed their deadline."""
    first = min(workers, key=lambda worker: worker.deadline)
    with selectors.PollSelector() as selector:
        for worker in workers:
            selector.register(worker, selectors.EVENT_READ, worker)
        ready = selector.select(first.deadline - time.monotonic())
    return [key.data for key, _ in ready] or [first]
