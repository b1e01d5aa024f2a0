"""The three clients, told to collect nothing by themselves. Only a tracker's process loads this module.

That process works in `RUN/trackers/NAME`, so relative paths here lead there.
"""

import html
import json
import logging
import os
import time
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from uuid import uuid4

import yaml

from sparring.runs.folder import RunFolder
from sparring.runs.trackers.reports import Report

RUN_ID = Path("id")


class Job(NamedTuple):
    run: str
    name: str
    project: str
    offline: bool
    first_step: int
    """Whatever the tracker has from this step on is about to be played again."""

    @property
    def config(self) -> str:
        return RunFolder(Path(self.run)).config.read_text(encoding="utf-8")


class Client(Protocol):
    def log(self, report: Report) -> None: ...

    def close(self, completed: bool) -> None: ...


def forget(*prefixes: str) -> None:
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        del os.environ[name]


class WandB:
    def __init__(self, job: Job) -> None:
        # These would tie this run to a run of the caller's, or add files to its settings.
        forget("WANDB_SERVICE", "WANDB_SWEEP", "WANDB_LAUNCH", "WANDB_CONFIG_PATHS")
        # Tables wait in the data folder until they are uploaded, so it stays with the run.
        os.environ.update(dict.fromkeys(("WANDB_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"), str(Path.cwd())))
        os.environ.update({"WANDB_ERROR_REPORTING": "false"} | ({"WANDB_MODE": "offline"} if job.offline else {}))
        import wandb

        off: dict[str, Any] = {"console": "off", "save_code": False, "x_save_requirements": False}
        off |= dict.fromkeys(("disable_code", "disable_git", "label_disable", "sagemaker_disable"), True)
        off |= dict.fromkeys(("x_disable_meta", "x_disable_stats", "x_disable_machine_info"), True)
        wandb.setup(wandb.Settings(host="sparring", program="sparring", docker="", **off))
        run_id = RUN_ID.read_text() if RUN_ID.exists() else uuid4().hex
        RUN_ID.write_text(run_id)
        self._run = wandb.init(project=job.project, name=job.name, id=run_id, resume="allow")
        self._run.config.update(yaml.safe_load(job.config), allow_val_change=True)  # a resume may change them
        # W&B's own step only goes up, and it drops rows that go back. So charts get an axis of ours.
        for section in ("train", "eval", "warm_start_eval", "warm_start"):
            self._run.define_metric(f"{section}/*", step_metric=self._axis(section))
        self._table, self._record = wandb.Table, Path("sent")
        self._sent = set(self._record.read_text().split()) if self._record.exists() else set()

    @staticmethod
    def _axis(section: str) -> str:
        return "warm_start_step" if section == "warm_start" else "step"

    def log(self, report: Report) -> None:
        # History cannot be rewritten, so a replayed step goes in again only if it came out differently.
        timeless = {name: value for name, value in report.numbers.items() if not name.endswith(("seconds", "_gib"))}
        digest = sha256(json.dumps(report._replace(numbers=timeless)).encode()).hexdigest()[:16]
        if digest in self._sent:
            return
        self._sent.add(digest)
        values: dict[str, Any] = dict(report.numbers)
        if report.table:
            values["episodes_table"] = self._table(columns=list(report.table[0]), data=list(report.table[1:]))
        if report.warning:
            values["text"] = report.warning
            self._run.alert(title=f"Warning at step {report.step}", text=report.warning, level="WARN", wait_duration=0)
        named = {f"{report.section}/{name}": value for name, value in values.items()}
        self._run.log(named | {self._axis(report.section): report.step})

    def close(self, completed: bool) -> None:
        self._run.finish(exit_code=0 if completed else 1)
        self._record.write_text("\n".join(self._sent))  # only now are they sure to have arrived


class ClearML:
    def __init__(self, job: Job) -> None:
        # These would make the client join another task, even when told to be offline.
        forget(*(f"{maker}_{name}" for maker in ("CLEARML", "TRAINS") for name in ("TASK_ID", "PROC_MASTER_ID")))
        forget("LOCAL_RANK", "CLEARML_SET_ITERATION_OFFSET", "CLEARML_DEFERRED_TASK_INIT")
        os.environ.update(CLEARML_CACHE_DIR=str(Path.cwd()), CLEARML_WORKER_NAME="sparring")
        os.environ.update({"CLEARML_OFFLINE_MODE": "1"} if job.offline else {})
        from clearml import Task

        # It would fork a reporter, which can take over 10 s to close. Its own switch is only in the user's file.
        Task._report_subprocess_enabled = False
        earlier = RUN_ID.read_text() if RUN_ID.exists() and not Task.is_offline() else False
        self._task = Task.init(
            project_name=job.project,
            task_name=job.name,
            reuse_last_task_id=earlier,
            continue_last_task=0 if earlier else False,  # 0 is an offset: True would shift our steps
            output_uri=False,
            auto_connect_arg_parser=False,
            auto_connect_frameworks=Nothing(),
            auto_resource_monitoring=False,
            auto_connect_streams=False,
        )
        if not Task.is_offline():
            RUN_ID.write_text(self._task.id)
        self._task.set_comment("Trained with Sparring")  # in place of the user's and the machine's names
        self._task.set_parameters_as_dict({"settings": yaml.safe_load(job.config)})

    def log(self, report: Report) -> None:
        logger = self._task.get_logger()
        for name, value in report.numbers.items():
            lineup, _, measure = name.rpartition("/")
            logger.report_scalar(f"{report.section}/{measure}", lineup or "all", value, report.step)
        if report.table:  # Plotly draws it, and reads tags and TeX in cells
            escaped = [[html.escape(cell, quote=False).replace("$", "&#36;") for cell in row] for row in report.table]
            table = [[cell.replace("\n", "<br>") for cell in row] for row in escaped]
            logger.report_table(f"{report.section}/episodes_table", "sample", report.step, table)
        if report.warning:
            logger.report_text(f"Step {report.step}: {report.warning}", logging.WARNING, print_console=False)

    def close(self, completed: bool) -> None:
        self._task.close()
        if not completed:
            self._task.mark_stopped(force=True)


class Nothing(dict[str, bool]):
    """Given `False`, ClearML still uploads the git diff and looks for updates. Only a dict can say no to that."""

    def get(self, *_: object) -> Any:
        return False


class TensorBoard:
    def __init__(self, job: Job) -> None:
        self._first_steps = {".": job.first_step, "warm_start": 0}
        self._writers: dict[str, Any] = {}
        self._warnings: list[Report] = []
        self._write(".", job.first_step, {}, {"settings": code_block(job.config)})

    def log(self, report: Report) -> None:
        texts: dict[str, Any] = {}
        if report.table:
            texts[f"{report.section}/episodes_table"] = [[code_block(cell) for cell in row] for row in report.table]
        if report.warning:  # of two texts at one step, TensorBoard shows only the later
            self._warnings = [*(w for w in self._warnings if w.step == report.step), report]
            texts["warning/text"] = code_block("\n".join(w.warning for w in self._warnings))
        numbers = {f"{report.section}/{name}": value for name, value in report.numbers.items()}
        # A warm start counts its own steps, which a restart in the same folder would purge.
        self._write("warm_start" if report.section == "warm_start" else ".", report.step, numbers, texts)

    def _write(self, folder: str, step: int, numbers: dict[str, float], texts: dict[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.plugins.text.summary_v2 import text_pb
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        if not (writer := self._writers.get(folder)):
            writer = self._writers[folder] = EventFileWriter(folder, flush_secs=2)
            restart = SessionLog(status=SessionLog.START)  # readers forget what they have from its step on
            writer.add_event(Event(wall_time=time.time(), step=self._first_steps[folder], session_log=restart))
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in numbers.items()]
        values += [text_pb(tag, text).value[0] for tag, text in texts.items()]
        writer.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def close(self, completed: bool) -> None:
        for writer in self._writers.values():
            writer.close()


def code_block(text: str) -> str:
    """Markdown's indented kind, which no text can end, unlike a fence."""
    return "\n".join(f"    {line}" for line in text.split("\n"))


CLIENTS: dict[str, Callable[[Job], Client]] = {"wandb": WandB, "clearml": ClearML, "tensorboard": TensorBoard}
