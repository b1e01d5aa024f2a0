"""Ends a child that passes a limit which the kernel does not keep, and ends the server once its caller is gone."""

import os
import resource
import signal
from contextlib import suppress
from typing import Protocol

from sparring.sandbox import protocol

BUSY_TICK, IDLE_TICK = 0.01, 0.25  # seconds


class Gauge(Protocol):
    def usage(self, child: int) -> tuple[float, int]: ...

    def peak_memory(self, usage: resource.struct_rusage) -> int: ...


class Watchdog:
    """Runs in the server, on a timer signal. A program cannot catch, block or delay what it does."""

    def __init__(self, caller: int, gauge: Gauge, memory_bytes: int, files: bool) -> None:
        self._caller, self._gauge, self._memory_bytes, self._files = caller, gauge, memory_bytes, files
        self._server, self._child = os.getpid(), 0
        signal.signal(signal.SIGALRM, self._tick)
        self._pace(IDLE_TICK)

    def watch(self, child: int, cpu_seconds: float, wall_seconds: float) -> bytes:
        """Wait for the child to end, clear its files away, and return its `EXIT` record."""
        self._cpu_seconds, self._wall_seconds, self._passed = cpu_seconds, wall_seconds, protocol.WITHIN_LIMITS
        self._child = child
        if self._interval != BUSY_TICK:
            self._pace(BUSY_TICK)
        _, status, usage = os.wait4(child, 0)
        self._child = 0
        used, files = usage.ru_utime + usage.ru_stime, self._scratch()
        # Judged again by the final figures, so that the result does not depend on when a tick came.
        passed = self._passed or self._limit_passed(used, self._gauge.peak_memory(usage), files)
        _remove(files)
        return protocol.EXIT.pack(os.waitstatus_to_exitcode(status), used, passed)

    def close(self) -> None:
        self._pace(0)
        if self._child:
            with suppress(OSError):
                os.kill(self._child, signal.SIGKILL)
                os.wait4(self._child, 0)
        if self._files:
            _remove(self._scratch())
            os.rmdir(os.getcwd())

    def _tick(self, *_: object) -> None:
        if os.getpid() != self._server:  # the signal came just before the fork
            return
        if os.getppid() != self._caller:
            raise SystemExit
        if not self._child:
            self._pace(IDLE_TICK)
            return
        self._wall_seconds -= BUSY_TICK  # counted in ticks, so that time spent suspended is not held against a program
        with suppress(OSError):  # the child may just have ended
            late = protocol.WALL_TIME if self._wall_seconds < 0 else protocol.WITHIN_LIMITS
            if passed := self._limit_passed(*self._gauge.usage(self._child), self._scratch()) or late:
                self._passed = self._passed or passed
                os.kill(self._child, signal.SIGKILL)

    def _limit_passed(self, cpu_seconds: float, memory_bytes: int, files: list[str]) -> int:
        if memory_bytes > self._memory_bytes:
            return protocol.RESIDENT_MEMORY
        if len(files) > protocol.MAX_SCRATCH_FILES:
            return protocol.SCRATCH
        return protocol.CPU_TIME if cpu_seconds > self._cpu_seconds else protocol.WITHIN_LIMITS

    def _scratch(self) -> list[str]:
        return os.listdir() if self._files else []

    def _pace(self, interval: float) -> None:
        self._interval = interval
        signal.setitimer(signal.ITIMER_REAL, interval, interval)


def _remove(files: list[str]) -> None:
    for name in files:
        os.unlink(name)
