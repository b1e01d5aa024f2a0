import gzip
import json
import subprocess
import sys

import pytest

import sparring
from sparring.cli import main

TASKS = [
    {"task_id": 11, "test_list": ["assert double(2) == 4", "assert double(3) == 6"]},
    {"task_id": 12, "code": "def sum(a, b): return a + b", "test_list": ["assert sum(1, 2) == 3"]},
]
SAMPLES = [
    {"task_id": 12, "solution": "def sum(a, b):\r\n\treturn b + a"},
    {"task_id": "11", "solution": "def double(x):\n    print('\x1b[2J')\n    return x * x"},
    {"task_id": "Mbpp/11", "solution": "raise ValueError('\x1b[2J[red]')"},
    {"task_id": 11, "solution": ""},
    {"task_id": 11, "solution": "\ud800"},
    {"task_id": 11, "solution": "double = lambda x: x + x"},
]
STATUSES = ["passed", "wrong answer", "exception", "exception", "exception", "passed"]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
def command(tmp_path):
    def command(samples=SAMPLES, tasks=TASKS, save=lines):
        (tmp_path / "samples.jsonl").write_bytes(save(samples))
        (tmp_path / "tasks.jsonl").write_bytes(save(tasks))
        return ["judge", "python", str(tmp_path / "samples.jsonl"), "--tasks", str(tmp_path / "tasks.jsonl")]

    return command


@pytest.mark.parametrize(
    "save",
    [
        lines,
        lambda rows: b"\xef\xbb\xbf" + lines(rows).replace(b"\n", b"\r\n\r\n"),
        lambda rows: b"".join(b"\xef\xbb\xbf" + lines([row]) for row in rows),
        lambda rows: json.dumps(rows, indent=2).encode(),
        lambda rows: gzip.compress(lines(rows)),
    ],
)
def test_a_row_comes_for_each_sample_in_order_however_the_files_were_saved(command, capsys, save):
    assert main([*command(save=save), "--json"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(row["task_id"], row["status"]) for row in rows] == [
        (sample["task_id"], status) for sample, status in zip(SAMPLES, STATUSES, strict=True)
    ]
    assert rows[1] | {"cpu_seconds": 0} == {
        "task_id": "11",
        "passed": False,
        "status": "wrong answer",
        "tests": [True, False],
        "output": "\x1b[2J\n" * 2,
        "error": "assert double(3) == 6",
        "cpu_seconds": 0,
    }


def test_the_listing_has_totals_and_no_control_characters(command, capsys):
    assert main(command()) == 0
    shown = capsys.readouterr().out
    assert shown.endswith("2 of 6 passed (33.3%), 3 exception, 1 wrong answer\n")
    assert "\\x1b[2J[red]" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"samples": [SAMPLES[0], {"task_id": 13, "solution": ""}]}, "samples.jsonl, line 2: there is no task 13"),
        ({"samples": [{"task_id": 11, "completion": ""}]}, "samples.jsonl, line 1: the field 'solution' is missing"),
        ({"tasks": [*TASKS, {"task_id": 13}]}, "tasks.jsonl, line 3: the field 'test_list' is missing"),
        (
            {"tasks": [TASKS[0], {"task_id": 12, "test_list": ["assert f(1) == g(1)"]}]},
            "tasks.jsonl, line 2: task 12: cannot judge `assert f(1) == g(1)`",
        ),
    ],
)
def test_a_mistake_is_named_before_any_verdict(command, capsys, files, message):
    assert main([*command(**files), "--json"]) == 2
    shown = capsys.readouterr()
    assert message in shown.err and not shown.out


def test_limits_come_from_the_environment_flags_and_keywords(command, capsys, monkeypatch):
    arguments = command([{"task_id": 11, "solution": "print('x' * 3000)\ndouble = lambda x: 2 * x"}])
    monkeypatch.setenv("SPARRING_LEARN__BETA", "0.1")
    monkeypatch.setenv("SPARRING_SANDBOX__OUTPUT_KB", "1")
    assert main(arguments) == 0 and "1 output limit" in capsys.readouterr().out
    assert main([*arguments[:2], "--sandbox.output_kb", "4", *arguments[2:]]) == 0
    assert "1 of 1 passed" in capsys.readouterr().out
    assert sparring.judge_python(arguments[2], tasks=arguments[4], output_kb=4)[0]["passed"]
    assert main([*arguments, "--sandbox.seconds", "4"]) == 2


def test_a_broken_sandbox_exits_with_an_error_and_no_verdict(command, capsys, monkeypatch):
    monkeypatch.setattr("sparring.sandbox.worker._BOOT", "raise SystemExit")
    assert main([*command(), "--json"]) == 1
    assert not capsys.readouterr().out
    assert main(["doctor"]) == 1
    assert "self-test" not in capsys.readouterr().out


def test_judging_never_loads_torch(command):
    script = f"import sys; from sparring.cli import main; sys.exit(main({command()}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_doctor_shows_which_layers_are_active(capsys):
    assert main(["doctor", "--sandbox.landlock", "false", "--json"]) == 0
    found = {row["name"]: row["value"] for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert (found["seccomp"], found["Landlock"], found["scratch folder"]) == (True, False, False)
    assert found["a program that reads a file"] == "denied call"
