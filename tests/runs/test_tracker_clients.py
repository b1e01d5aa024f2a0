"""The real clients, offline: a run that is stopped and resumed, and then what each client wrote."""

import json
import os
import socket
import struct
import subprocess
from importlib.util import find_spec
from xml.etree import ElementTree
from zipfile import ZipFile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.runs.folder import RunFolder
from sparring.runs.trackers import Trackers, TrackerSettings, feed
from sparring.runs.trackers.clients import code_block
from sparring.runs.trackers.worker import printable

ANSWER = "```\n![x](pixel.png) <b>$a$</b> | *b*\r\n\n# c &amp;\x1b\ud800"
SHOWN = "```\n![x](pixel.png) <b>$a$</b> | *b*\\r\n\n# c &amp;\\x1b\\ud800"
HEADINGS = ["task_id", "success", "coder_reward", "python"]
PRIVATE = "not-for-the-tracker"


def train(step, reward, seconds=1.0):
    return {"kind": "train", "step": step, "reward": reward, "seconds": seconds, "success_by_task": {"a": 1.0}}


def play(name, tmp_path_factory):
    """Stops at step 3 and resumes from step 1. Step 2 comes out the same again, and step 3 does not."""
    if not getattr(find_spec(name), "origin", None):
        pytest.skip(f"{name} is not installed")
    root = tmp_path_factory.mktemp(name)
    subprocess.run(["git", "init", "-q", root], check=True)
    subprocess.run(["git", "-C", root, "remote", "add", "origin", f"/{PRIVATE}"], check=True)
    (root / "config-defaults.yaml").write_text(f"key: {{value: {PRIVATE}}}")
    folder = RunFolder(root / "run")
    folder.create("seed: 7\nlearn: {beta: 0.5}\n", {})
    tracking = TrackerSettings(**{name: True}, project="trial", offline=True)
    tracking.require_installed()
    episode = {"task_id": "a", "success": True, "rewards": {"coder": 0.25}, "shown": {"python": ANSWER}}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for variable in [v for v in os.environ if v.startswith(("WANDB_", "CLEARML_", "TRAINS_", "XDG_"))]:
            patch.delenv(variable)
        for variable, value in {"HOME": str(root), "TOKEN": PRIVATE, "CLEARML_LOG_ENVIRONMENT": "*"}.items():
            patch.setenv(variable, value)
        patch.setattr(feed, "GRACE", 60)  # for a busy machine
        with pytest.raises(KeyboardInterrupt), Trackers(tracking, folder, pytest.fail) as trackers:
            trackers.metrics({"kind": "eval", "step": 0, "stage": "untrained", "reward": -1.0, "X_vs_O/reward": 0.5})
            for step in (1, 2, 3):
                trackers.metrics({"kind": "warm_start", "step": step, "loss": 4.0 - step})
            trackers.metrics({"kind": "eval", "step": 0, "stage": "warm start", "reward": 0.125})
            trackers.metrics(train(1, 0.25))
            trackers.episodes([{"kind": "train", "step": 1, **episode}])
            for text in ("Ties.", "No entropy."):
                trackers.metrics({"kind": "warning", "step": 1, "text": text})
            folder.commit(1, {}, lambda _: None)
            trackers.metrics(train(2, 0.5) | {"memory_gib": 1.5})
            trackers.metrics(train(3, 9.0))
            raise KeyboardInterrupt
        with Trackers(tracking, folder, pytest.fail) as trackers:
            for row in (
                train(2, 0.5, seconds=2.0) | {"memory_gib": 1.25},
                train(3, 0.75),
                train(4, 1.0, seconds=float("nan")),
            ):
                trackers.metrics(row)
    return folder.path / "trackers" / name


def wandb_records(path):
    """The file is a LevelDB log: after 7 bytes, checksummed pieces of records in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def test_wandb(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    home = play("wandb", tmp_path_factory)
    records = [record for path in sorted(home.glob("wandb/offline-run-*/*.wandb")) for record in wandb_records(path)]

    def of(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    def curve(name, axis="step"):
        return [(row[axis], row[name]) for history in of("history") if name in (row := values(history.item))]

    assert {(run.run_id, run.project, run.display_name) for run in of("run")} == {
        ((home / "id").read_text(), "trial", "run")
    }
    assert {"seed": 7, "learn": {"beta": 0.5}} in [values(config.update) for config in of("config")]
    assert curve("train/reward") == [(1, 0.25), (2, 0.5), (3, 9.0), (3, 0.75), (4, 1.0)]
    assert (curve("eval/reward"), curve("warm_start_eval/reward")) == ([(0, -1.0)], [(0, 0.125)])
    assert curve("warm_start/loss", "warm_start_step") == [(1, 3.0), (2, 2.0), (3, 1.0)]
    assert ("train/*", "step") in {(metric.glob_name, metric.step_metric) for metric in of("metric")}
    assert [alert.text for alert in of("alert")] == ["Ties.", "No entropy."]
    assert [end.exit_code for end in of("exit")] == [1, 0]
    [table] = home.glob("wandb/offline-run-*/files/**/*.table.json")
    assert json.loads(table.read_text()) == {"columns": HEADINGS, "data": [["a", "True", "0.25", SHOWN]]}

    assert not of("output") + of("output_raw") + of("stats")
    assert [path for path in home.glob("wandb/offline-run-*/files/**/*") if path.is_file()] == [table]
    assert all(run.host != socket.gethostname() and not run.git.remote_url for run in of("run"))
    assert PRIVATE not in str(records)


def test_clearml(tmp_path_factory):
    home = play("clearml", tmp_path_factory)
    tasks, events = [], []
    for path in sorted(home.glob("offline/*.zip"), key=os.path.getmtime):
        with ZipFile(path) as archive:
            tasks.append(json.loads(archive.read("task.json")))
            logs = [name for name in archive.namelist() if name.endswith(".jsonl")]
            events += [event for log in logs for line in archive.read(log).splitlines() for event in json.loads(line)]

    def curve(metric, variant="all"):
        """As the server keeps it, where a later value replaces one with the same step."""
        return {e["iter"]: e["value"] for e in events if (e.get("metric"), e.get("variant")) == (metric, variant)}

    assert [(task["project_name"], task["name"]) for task in tasks] == [("trial", "run")] * 2
    assert {name: p["value"] for name, p in tasks[0]["hyperparams"]["settings"].items()} == {
        "seed": "7",
        "learn/beta": "0.5",
    }
    assert curve("train/reward") == {1: 0.25, 2: 0.5, 3: 0.75, 4: 1.0}
    assert (curve("eval/reward"), curve("eval/reward", "X_vs_O")) == ({0: -1.0}, {0: 0.5})
    warnings = "\n".join(event["msg"] for event in events if event.get("level") == "warning")
    assert warnings.splitlines() == ["Step 1: Ties.", "Step 1: No entropy."]
    [table] = [json.loads(event["plot_str"])["data"][0] for event in events if event["type"] == "plot"]
    assert table["header"]["values"] == HEADINGS
    assert table["cells"]["values"][-1] == [
        "```<br>![x](pixel.png) &lt;b&gt;&#36;a&#36;&lt;/b&gt; | *b*\\r<br><br># c &amp;amp;\\x1b\\ud800"
    ]

    assert not any(task.get("script") for task in tasks)  # the repository, its diff and the packages
    assert all(event.get("worker") != socket.gethostname() for event in events)
    assert PRIVATE not in json.dumps([tasks, events])


def test_tensorboard(tmp_path_factory):
    home = play("tensorboard", tmp_path_factory)
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.text.text_plugin import text_array_to_html
    from tensorboard.util.tensor_util import make_ndarray

    def read(tag, folder=home):
        events = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload().Tensors(tag)
        return [(event.step, make_ndarray(event.tensor_proto)) for event in events]

    assert read("train/reward") == [(1, 0.25), (2, 0.5), (3, 0.75), (4, 1.0)]
    assert (read("eval/reward"), read("warm_start_eval/reward")) == ([(0, -1.0)], [(0, 0.125)])
    assert read("warm_start/loss", home / "warm_start") == [(1, 3.0), (2, 2.0), (3, 1.0)]
    assert read("warning/text")[-1][1].item().split() == [b"Ties.", b"No", b"entropy."]
    assert b"seed: 7" in read("settings")[-1][1].item()
    [(step, table)] = read("train/episodes_table")
    page = ElementTree.fromstring(text_array_to_html(table, enable_markdown=True))
    assert step == 1
    assert [code.text.strip() for code in page.iter("code")] == [*HEADINGS, "a", "True", "0.25", SHOWN]
    assert {element.tag for element in page.iter()} == {"table", "tbody", "tr", "td", "pre", "code"}


MARKUP = ["\n", "\r", " ", "\t", "```", "~~~", "<div>", "</code>", "<!--", "-->", "<img src=x>", "[a]: b", "[a]", "|-|"]


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*MARKUP, "![a](b)", "# ", "* ", "> ", "===", "a"])).map("".join))
def test_no_text_becomes_markup_in_tensorboard(text):
    render = pytest.importorskip("tensorboard.plugin_util").markdown_to_safe_html
    page = ElementTree.fromstring(f"<body>{render(code_block(printable(text)))}</body>")
    assert {element.tag for element in page.iter()} <= {"body", "pre", "code"}
    assert "".join(page.itertext()).split() == printable(text).split()
