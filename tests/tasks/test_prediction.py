import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from sparring import UsageError
from sparring.judge.printout import visible
from sparring.sandbox import Job
from sparring.tasks.prediction import Quiz, Topic, load_prediction_tasks

ROW = {"id": "sample_0", "code": "def f(a, b):\r\n    return a * b", "input": "'x', 2", "output": "'xx'"}


def of_kind(kind, tasks):
    return [task for task in tasks if isinstance(task, kind)]


def wrong_outputs(judge, quizzes):
    results = judge.sandbox.run([Job(quiz.code) for quiz in quizzes])
    return [quiz.id for quiz, result in zip(quizzes, results, strict=True) if visible(result.output) != quiz.output]


def load(tmp_path, *rows):
    (tmp_path / "set.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return load_prediction_tasks(str(tmp_path / "set.jsonl"), 0)


def test_the_built_in_set_has_the_right_outputs_and_never_trains(judge):
    splits = load_prediction_tasks("starter", 0)
    everything = splits.train + splits.validation + splits.test
    assert len({task.id for task in everything}) == len(everything) == 1120
    assert not of_kind(Quiz, splits.train)
    assert [type(task) for task in splits.validation[:4]] == [Topic, Quiz, Topic, Quiz]
    assert len(of_kind(Quiz, splits.test)) == 60
    assert not wrong_outputs(judge, of_kind(Quiz, everything))


@pytest.mark.skipif("SPARRING_TEST_DATA" not in os.environ, reason="needs CRUXEval")
def test_all_of_cruxeval_prints_its_stated_output(judge):
    splits = load_prediction_tasks(str(Path(os.environ["SPARRING_TEST_DATA"], "cruxeval/cruxeval.jsonl")), 0)
    assert len(of_kind(Quiz, splits.test)) == 800
    assert not wrong_outputs(judge, of_kind(Quiz, splits.test))


def test_a_file_holds_calls_or_scripts_in_any_order(tmp_path):
    rows = [ROW, {"id": 2, "code": "print(1)", "output": "1\n"}, ROW | {"id": 3, "input": ""}]
    splits = load(tmp_path, *rows)
    assert of_kind(Quiz, splits.validation) == [
        Quiz("quiz/2", "print(1)", "1"),
        Quiz("quiz/3", "def f(a, b):\n    return a * b\nprint(repr(f()))", "'xx'"),
        Quiz("quiz/sample_0", "def f(a, b):\n    return a * b\nprint(repr(f('x', 2)))", "'xx'"),
    ]
    assert load(tmp_path, *rows[::-1]).sha256 == splits.sha256 != load(tmp_path, ROW).sha256


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([ROW, ROW], "line 2: task id sample_0 is already used"),
        ([{"id": 1, "code": "print(1)"}], "'output' is missing"),
        ([ROW | {"output": 3}], "'output' must be a non-empty string"),
        ([ROW | {"code": "def\xa0f(): pass"}], "line 1: the program is not valid Python: .*U.00A0"),
        ([ROW | {"split": "train"}], "never trains"),
    ],
)
def test_a_wrong_row_is_named(tmp_path, rows, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, *rows)


def test_cruxeval_is_downloaded_by_name_and_then_needs_no_server(tmp_path):
    body = json.dumps(ROW).encode()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = self.path == "/datasets/cruxeval-org/cruxeval/resolve/main/test.jsonl"
            self.send_response(200 if found else 404)
            for name, value in {"X-Repo-Commit": "a" * 40, "ETag": '"1"', "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def fetch(**variables):
            code = "from sparring.tasks.prediction import *; print(load_prediction_tasks('cruxeval', 0).test[1].id)"
            hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
            environment = hub | {"HF_HUB_DISABLE_TELEMETRY": "1"} | variables
            return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)

        assert "pass its path to --tasks" in fetch(HF_HUB_OFFLINE="1").stderr
        assert fetch().stdout == fetch(HF_HUB_OFFLINE="1").stdout == "quiz/sample_0\n"
        server.shutdown()
