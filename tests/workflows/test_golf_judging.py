"""Scoring a folder of golf solutions, and describing a task set."""

import json
import subprocess
import sys
import zipfile

import golf_judge
import pytest

from sparring.errors import UsageError
from sparring.workflows.golf_judging import describe_tasks, judge_solutions, show_scores, show_tasks

PAIR = {"input": [[1, 2]], "output": [[2, 1]]}
TASK = json.dumps({"train": [PAIR], "test": [PAIR], "arc-gen": [PAIR]})
MIRROR = "p=lambda g:[r[::-1]for r in g]"


@pytest.fixture
def folder(tmp_path):
    files = {
        "task001.json": TASK,
        "task001.py": MIRROR,
        "task002.json": TASK,
        "task002.py": "def p(g):raise OSError('[/b]\\x1b[2J')",
        "task003.json": TASK[:-1],
        "task003.py": MIRROR,
        "task004.py": MIRROR,
        "best.csv": "task,best_bytes\n1,25\n2,25\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_solutions_are_scored_and_what_is_skipped_is_named(folder, capsys):
    rows = judge_solutions(folder, str(folder), best_known=folder / "best.csv")
    assert [[row[name] for name in ("task_id", "passed", "status", "bytes", "score", "gap")] for row in rows] == [
        ["task001", True, "passed", 30, 2470, 5],
        ["task002", False, "exception", 37, 0.001, None],
    ]
    assert json.loads(json.dumps(rows)) == rows
    show_scores(rows)
    out, notes = capsys.readouterr()
    shown = out + notes
    assert "total score" in out and "task003.json" in notes and "\x1b[2J" not in shown
    for text in (
        "task003.json: not valid JSON",
        "1 of 3",
        "1 (task004)",
        "does not list: 1 (task003)",
        "[/b]",
        "total score 2,470.001",
        "+5 bytes",
    ):
        assert text in shown


def test_solutions_for_another_task_set_are_refused(folder):
    with pytest.raises(UsageError, match="ids look like starter001"):
        judge_solutions(folder, "starter")


def test_a_task_set_is_described_without_its_broken_files(folder, capsys):
    rows = describe_tasks(str(folder))
    assert [(row["task_id"], row["pairs"], row["same_shape"]) for row in json.loads(json.dumps(rows))] == [
        ("task001", 3, True),
        ("task002", 3, True),
    ]
    show_tasks(rows)
    shown, notes = capsys.readouterr()
    assert "skipped: 1 of 3" in notes and "pairs: 6, of which 2 are examples" in shown


def test_judging_loads_no_heavy_library():
    code = "import sys, sparring.workflows.golf_judging; assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_benchmark_and_its_plain_loop_agree(tmp_path):
    with zipfile.ZipFile(tmp_path / "tasks.zip", "w") as archive:
        archive.writestr("task001.json", TASK)
        archive.writestr("task002.json", TASK.replace("[[2, 1]]", "[[2, 2]]", 1))
    assert golf_judge.plain_loop(tmp_path / "tasks.zip") == {"task001": True, "task002": False}
    assert golf_judge.measure(tmp_path / "tasks.zip")[0]["workload"] == "2 tasks, workers: 1"
