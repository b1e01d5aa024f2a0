"""A tracker's process. It reads one report a line, and then an empty line if training ran to its end."""

import json
import os
import signal
import sys
import time
import traceback
from threading import Thread

from sparring.runs.text import printable
from sparring.runs.trackers.clients import CLIENTS, Job
from sparring.runs.trackers.reports import Report


def main(name: str, job: str, trainer: str, grace: str) -> None:
    Thread(target=watch, args=(int(trainer), float(grace)), daemon=True).start()
    sys.argv = ["sparring"]  # clients record the command line
    client, completed = CLIENTS[name](Job(*json.loads(job))), False
    for line in sys.stdin.buffer:
        completed = line == b"\n"
        if completed or not line.endswith(b"\n"):  # a killed trainer may leave half a line
            break
        report = Report(*json.loads(line))
        client.log(report._replace(table=[[printable(cell) for cell in row] for row in report.table]))
    client.close(completed)


def watch(trainer: int, grace: float) -> None:
    """If the trainer is killed, the client has as long to finish as at a normal end."""
    while os.getppid() == trainer:
        time.sleep(0.25)
    time.sleep(grace)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        traceback.print_exc()
        os.killpg(os.getpid(), signal.SIGKILL)  # a failed client's exit handlers and children could hang
