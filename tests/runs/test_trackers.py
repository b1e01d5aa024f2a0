"""How trackers fail. The client here is a stand-in, found under ClearML's name."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from sparring.errors import UsageError
from sparring.runs.folder import RunFolder
from sparring.runs.trackers import Trackers, TrackerSettings, feed, reports

STAND_IN = """
import fcntl, json, os, subprocess, sys, time

class Task:
    id = "task-1"
    is_offline = staticmethod(lambda: False)

    @classmethod
    def init(cls, **options):
        with open("inits", "a") as file:
            print(json.dumps(options), file=file)
        cls.lock = open("lock", "w")  # held for as long as this process or its child lives
        fcntl.flock(cls.lock, fcntl.LOCK_EX)
        {init}
        return cls()

    def report_scalar(self, *point):
        with open("points", "a") as file:
            print(point[-1], file=file)
        {report}

    def get_logger(self):
        return self

    def __getattr__(self, name):
        return lambda *_, **__: None
"""
STALL = "subprocess.Popen(['sleep', '60'], stdin=cls.lock); open('stalled', 'w'); time.sleep(60)"
ON = TrackerSettings(clearml=True)


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.create("seed: 7\n", {})
    return folder


@pytest.fixture
def home(folder):
    return folder.path / "trackers" / "clearml"


@pytest.fixture
def client(tmp_path, monkeypatch):
    def install(init="pass", report="pass"):
        (tmp_path / "clearml.py").write_text(STAND_IN.format(init=init, report=report))
        monkeypatch.syspath_prepend(tmp_path)

    return install


def row(step):
    return {"kind": "train", "step": step, "reward": 0.5}


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def all_ended(home):
    with (home / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_with_no_tracker_nothing_is_started_written_or_read(folder):
    with Trackers(TrackerSettings(), folder, pytest.fail) as trackers:
        trackers.metrics({})
        trackers.episodes([{}])
    assert not (folder.path / "trackers").exists()


def test_a_missing_client_names_its_extra_even_beside_a_folder_of_its_logs(tmp_path, monkeypatch):
    (tmp_path / "wandb").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    TrackerSettings().require_installed()
    with pytest.raises(UsageError, match=r"pip install .*\[wandb\]"):
        TrackerSettings(wandb=True).require_installed()


@pytest.mark.parametrize("project", ["", "a/b", "x" * 129])
def test_a_project_name_that_wandb_refuses_is_refused_at_once(project):
    with pytest.raises(UsageError, match="project"):
        TrackerSettings(wandb=True, project=project)


def test_a_sample_is_spread_over_the_episodes_and_bounded():
    rows = [{"kind": "train", "step": 1, "task_id": str(n), "shown": {"python": "x" * 5000}} for n in range(320)]
    headings, *sample = reports.from_episodes(rows).table
    assert headings == ["task_id", "python"]
    assert sample == [[str(n), "x" * 4000 + "\n[1,000 more characters]"] for n in range(0, 320, 10)]


def test_a_resumed_run_continues_its_clearml_task_without_shifting_steps(folder, home, client):
    client()
    for _ in range(2):
        with Trackers(ON, folder, pytest.fail):
            pass
    first, second = map(json.loads, (home / "inits").read_text().splitlines())
    assert first["reuse_last_task_id"] is first["continue_last_task"] is False
    assert (second["reuse_last_task_id"], repr(second["continue_last_task"])) == ("task-1", "0")


@pytest.mark.parametrize("fault", [{"init": "print('no key'); 1 / 0"}, {"report": "1 / 0"}, {"report": "os._exit(3)"}])
def test_a_failure_is_told_once_while_training_goes_on(folder, home, client, fault, capfd):
    client(**fault)
    said = []
    with Trackers(ON, folder, said.append) as trackers:
        wait_until(lambda: trackers.metrics(row(1)) or said)
        trackers.metrics(row(2))
    assert said == [f"The tracker clearml failed, and training goes on without it; see {home / 'client.log'}"]
    assert ("ZeroDivisionError" in (home / "client.log").read_text()) == ("1 / 0" in str(fault))
    assert capfd.readouterr() == ("", "")


def test_a_failure_after_the_last_row_is_told_at_the_end(folder, client):
    client(report="1 / 0")
    said = []
    with Trackers(ON, folder, said.append) as trackers:
        trackers.metrics(row(1))
    assert len(said) == 1
    assert "failed" in said[0]


def test_a_tracker_that_cannot_start_does_not_stop_the_run(folder):
    (folder.path / "trackers").write_text("in the way")
    said = []
    with Trackers(ON, folder, said.append) as trackers:
        trackers.metrics(row(1))
    assert len(said) == 1
    assert "could not start" in said[0]


def test_a_stalled_tracker_delays_neither_steps_nor_the_end(folder, home, client, monkeypatch):
    client(init=STALL)
    monkeypatch.setattr(feed, "GRACE", 0.3)
    said = []
    with Trackers(ON, folder, said.append) as trackers:
        wait_until((home / "stalled").exists)
        started = time.monotonic()
        for step in range(10_000):  # more than the pipe and the backlog hold
            trackers.metrics(row(step))
    assert time.monotonic() - started < 5
    dropped, unfinished = said
    assert "misses rows" in dropped
    assert "did not finish" in unfinished
    wait_until(lambda: all_ended(home))


@pytest.mark.parametrize("stalled", [False, True])
def test_a_tracker_does_not_outlive_a_killed_trainer(folder, home, client, stalled):
    client(init=STALL if stalled else "pass")
    script = f"""
import pathlib, time
from sparring.runs.folder import RunFolder
from sparring.runs.trackers import Trackers, TrackerSettings, feed
feed.GRACE = 0.3
with Trackers(TrackerSettings(clearml=True), RunFolder(pathlib.Path({str(folder.path)!r})), print) as trackers:
    trackers.metrics({row(1)})
    time.sleep(60)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as trainer:
        try:
            wait_until((home / ("stalled" if stalled else "points")).exists)
            assert not all_ended(home)
        finally:
            trainer.kill()
    wait_until(lambda: all_ended(home))


def test_ctrl_c_in_the_terminal_leaves_the_tracker_to_finish(folder, home, client):
    client(init="open('group', 'w').write(str(os.getpgrp()))")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(KeyboardInterrupt), Trackers(ON, folder, pytest.fail) as trackers:
        for step in range(100):
            trackers.metrics(row(step))
        assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        raise KeyboardInterrupt
    assert int((home / "group").read_text()) != os.getpgrp()
    assert (home / "points").read_text().split() == [str(step) for step in range(100)]
