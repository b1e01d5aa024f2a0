"""The trainer's side: it starts a process for each tracker, and hands over reports without ever waiting."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, Self

from sparring.runs.folder import RunFolder
from sparring.runs.trackers.reports import Report, from_episodes, from_metrics
from sparring.runs.trackers.settings import TrackerSettings

BACKLOG = 1000  # reports
GRACE = 10.0  # seconds for the trackers to finish, once training has ended


class Trackers:
    """Enter it once the folder's logs have been rewound to its last checkpoint."""

    def __init__(self, settings: TrackerSettings, folder: RunFolder, say: Callable[[str], None]) -> None:
        self._settings, self._folder, self._say = settings, folder, say
        self._feeds: list[Feed] = []

    def __enter__(self) -> Self:
        for name in self._settings.names:
            try:
                self._feeds.append(Feed(name, self._settings, self._folder, self._say))
            except (OSError, RuntimeError) as error:
                self._say(f"The tracker {name} could not start, and training goes on without it: {error}")
        return self

    def metrics(self, row: Mapping[str, Any]) -> None:
        if self._feeds:
            self._send(from_metrics(row))

    def episodes(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Takes the episodes of one step or one validation."""
        if self._feeds and rows:
            self._send(from_episodes(rows))

    def _send(self, report: Report) -> None:
        line = json.dumps(report)
        for feed in self._feeds:
            feed.send(line)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        feeds, self._feeds, deadline = self._feeds, [], monotonic() + GRACE
        with ExitStack() as stack:  # Ctrl-C cuts the wait short, and must leave no process behind
            for feed in feeds:
                stack.callback(feed.kill)
                feed.end(completed=error is None)
            for feed in feeds:
                feed.wait(deadline)


class Feed:
    """One tracker's process, and a thread that takes the blocking writes to it."""

    def __init__(self, name: str, settings: TrackerSettings, folder: RunFolder, say: Callable[[str], None]) -> None:
        self._name, self._say, self._dropping, self._gone = name, say, False, False
        self._lines: SimpleQueue[str | None] = SimpleQueue()
        home = folder.path.resolve() / "trackers" / name
        home.mkdir(parents=True, exist_ok=True)
        self._log = home / "client.log"
        first_step = folder.last_step() + 1
        run = folder.path.resolve()
        job = json.dumps([str(run), settings.name or run.name, settings.project, settings.offline, first_step])
        arguments = name, job, str(os.getpid()), str(GRACE)
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "sparring.runs.trackers.worker", *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=home,  # clients pick up files from the working directory
                env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(p).absolute()) for p in sys.path)},
                start_new_session=True,  # Ctrl-C is the trainer's to handle
            )
        Thread(target=self._write, name=f"tracker {name}", daemon=True).start()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # a broken pipe shows as the process's end
            for line in iter(self._lines.get, None):
                pipe.write(f"{line}\n".encode())
                pipe.flush()

    def send(self, line: str) -> None:
        if self._gone:
            return
        if self._process.poll() is not None:
            self._give_up("failed, and training goes on without it")
        elif self._lines.qsize() < BACKLOG:
            self._lines.put(line)
        elif not self._dropping:
            self._dropping = True
            self._say(f"The tracker {self._name} is not keeping up, so it misses rows. The run folder has them all.")

    def end(self, completed: bool) -> None:
        if completed:
            self._lines.put("")
        self._lines.put(None)

    def wait(self, deadline: float) -> None:
        try:
            if not self._gone and self._process.wait(max(0, deadline - monotonic())):
                self._give_up("failed")
        except subprocess.TimeoutExpired:
            self._give_up(f"did not finish within {GRACE:g} s, and may lack rows")

    def _give_up(self, what: str) -> None:
        self.kill()
        self._say(f"The tracker {self._name} {what}; see {self._log}")

    def kill(self) -> None:
        if not self._gone:  # only once, as the id may later be another process's
            self._gone = True
            self._lines.put(None)
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # a hung network file system can hold even a killed process
                self._process.wait(1)
