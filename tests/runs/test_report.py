import json
import os
import re
import subprocess
import sys
from html import unescape
from math import inf, nan
from random import Random
from shutil import which

import pytest
import yaml

from sparring.errors import UsageError
from sparring.runs.folder import EPISODES, METRICS, RunFolder
from sparring.runs.report import LiveReport, live, write_report

HOSTILE = "</script><!--<script></pre></svg><img src=x onerror=document.body.remove()>\"'$data&amp;"


def make_run(path, metrics=(), episodes=(), game="compress", **settings):
    folder = RunFolder(path)
    config = {"model": "tiny", "steps": 3, "seats": {"encoder": {"max_tokens": 64}}} | settings
    folder.create(yaml.safe_dump(config), {"game": game})
    for log, rows in ((METRICS, metrics), (EPISODES, episodes)):
        if rows:
            folder.append(log, rows)
    return folder


def train(step, **metrics):
    return {"kind": "train", "step": step, **metrics}


def validation(step, **metrics):
    return {"kind": "eval", "step": step, "stage": f"step {step}", **metrics}


def episode(where, task, shown, success=True, **more):
    return where | {"task_id": task, "rewards": {"encoder": 1.0}, "success": success, "shown": shown, **more}


def data_in(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text())[1])


def reported(*runs):
    write_report(runs, page := runs[0].path.parent / "page.html")
    return data_in(page)


def line(run, chart, label="train"):
    (found,) = [each for each in run["lines"] if (each["chart"], each["label"]) == (chart, label)]
    return found


def make_long_run(path):
    """10,000 steps of compress, logged as often as the defaults say."""
    random = Random(0)
    words = ["return", "sorted", "list", "sum", "of", "x", "for", "in", "range(n)", "if", "a<b", "else", "\n   "]
    texts = [" ".join(random.choices(words, k=40)) for _ in range(500)]
    names = ["reward", "success_rate", "message_tokens", "message_bytes", "encoder_cut_off_share", "loss", "entropy"]
    names += ["kl", "grad_norm", "learning_rate", "logprob_gap", "clipped_share", "tied_share", "memory_gib"]
    names += ["encoder_seconds", "judge_seconds", "learner_seconds"]

    def played(where, task):
        shown = {"task": texts[task], "message": random.choice(texts)[:60], "python": random.choice(texts)}
        shown["verdict"] = "wrong answer: the second test expected another value"
        return episode(where, str(task), shown, random.random() < 0.5, metrics={"message_tokens": 12})

    folder = make_run(path, steps=10_000)
    for step in range(10_001):
        tasks = random.sample(range(90, 464), 8)
        row = {name: random.random() for name in names} | {"seconds": 3 + random.random()}
        row |= {4321: {"grad_norm": 900.0}, 7777: {"reward": -50.0}, 8001: {"loss": nan}}.get(step, {})
        if step:
            folder.append(METRICS, [train(step, **row, success_by_task={t: random.randrange(9) / 8 for t in tasks})])
        if step and step % 10 == 0:
            folder.append(EPISODES, [played(train(step), task) for task in tasks for _ in range(8)])
        if step % 50 == 0:
            folder.append(METRICS, [validation(step, reward=random.random(), seconds=5.0)])
            folder.append(EPISODES, [played(validation(step), task) for task in range(90)])
    return folder


def test_a_long_run_stays_small_and_keeps_its_spikes_and_whole_histories(tmp_path):
    (run,) = reported(make_long_run(tmp_path / "long"))
    assert (tmp_path / "page.html").stat().st_size < 4e6 < (tmp_path / "long" / EPISODES).stat().st_size / 10
    assert [4321, 900] in line(run, "grad_norm")["points"]
    assert [7777, -50] in line(run, "reward")["points"]
    assert line(run, "loss")["gaps"] == [8001]
    steps = [step for step, _ in line(run, "entropy")["points"]]
    assert steps == sorted(steps) and (steps[0], steps[-1]) == (1, 10_000) and len(steps) < 600
    kept = run["episodes"]["eval"]["kept"]
    histories = {tuple(e["stage"] for e in kept if e["task"] == task) for task in {e["task"] for e in kept}}
    assert [(len(stages), stages[0], stages[-1]) for stages in histories] == [(30, "step 0", "step 10000")]
    assert run["episodes"]["train"]["kept"][-1]["stage"] == "step 10000"
    assert (run["episodes"]["eval"]["logged"], run["episodes"]["train"]["logged"]) == (201 * 90, 64_000)


def test_metrics_find_their_charts(tmp_path):
    rows = [
        {"kind": "warm_start", "step": 1, "loss": 9.0},
        train(1, reward=0.5, loss=2.0, memory_gib=1.5, **{"own/name": 7, "thinking_seconds": 4.0}),
        validation(1, reward=0.25, **{"X_vs_random/reward": -1.0}),
    ]
    (run,) = reported(make_run(tmp_path / "a", rows))
    assert {(each["section"], each["chart"], each["label"]): each["points"] for each in run["lines"]} == {
        ("Warm start", "loss", "warm_start"): [[1, 9]],
        ("Results", "reward", "train"): [[1, 0.5]],
        ("Results", "reward", "validation"): [[1, 0.25]],
        ("Results", "own/name", "train"): [[1, 7]],
        ("Results", "thinking_seconds", "train"): [[1, 4]],
        ("Line-ups", "reward", "X_vs_random"): [[1, -1]],
        ("Learning", "loss", "train"): [[1, 2]],
        ("Time and memory", "peak memory, GiB", "train"): [[1, 1.5]],
    }


def test_time_and_success_equal_a_worked_example(tmp_path):
    times = {"encoder_seconds": 1.0, "learner_seconds": 2.0, "seconds": 3.5}
    rows = [train(n, **times, success_by_task={"a": n % 2} | ({"b": 0.25} if n == 40 else {})) for n in range(1, 41)]
    games = [episode(validation(40), "v", {}, won) for won in (True, False, False, False, None)]
    (run,) = reported(make_run(tmp_path / "a", [*rows, validation(40, seconds=7.0)], games))
    assert dict(run["time"]) == {"encoder": 40, "learner": 80, "other": 20, "validation": 7}
    assert dict(run["success"]["train"]["rows"]) == {"a": [0.5] * 20, "b": [None] * 19 + [0.25]}
    assert run["success"]["train"]["columns"][-1] == "step 39 to step 40"
    assert run["success"]["eval"]["rows"] == [["v", [0.25]]]


def test_half_written_lines_and_numbers_that_are_not_finite_spoil_nothing_else(tmp_path):
    rows = [train(1, loss=1.0), train(2, loss=nan, seconds=nan), train(3, loss=inf)]
    rows += [{"kind": "warning", "step": 1, "text": "all groups tie"}]
    games = [episode(train(1), "a", {"long": "x" * 5000}, metrics={"odd": nan}, rewards={"p": [1.0, -inf]})]
    folder = make_run(tmp_path / "a", rows, [*games, train(1, task_id="b", skipped="too long")])
    for log in (METRICS, EPISODES):
        with (folder.path / log).open("ab") as file:
            file.write(b'[]\n\xff\0\n{"kind": "train", "step": 4, "lo')
    (run,) = reported(folder)
    assert (run["step"], line(run, "loss")["points"], line(run, "loss")["gaps"]) == (3, [[1, 1]], [2, 3])
    assert run["warnings"][:2] == [[1, "all groups tie"], [2, "loss (train) is not finite; rows affected: 2"]]
    first, second = run["episodes"]["train"]["kept"]
    assert first["numbers"] == "p reward [1 -inf], odd nan"
    assert first["shown"] == [["long", "x" * 4000 + "\n[1,000 more characters]"]]
    assert second["shown"] == [["skipped", "too long"]]


def test_runs_of_one_name_are_told_apart(tmp_path):
    runs = [make_run(tmp_path / study / "seed0") for study in ("a", "b")]
    assert [run["name"] for run in reported(*runs, runs[0])] == ["a/seed0", "b/seed0"]


def test_no_text_of_a_run_reaches_the_markup(tmp_path):
    (run,) = reported(hostile_run(tmp_path / "a"))
    assert run["episodes"]["eval"]["kept"][0]["shown"][0] == [HOSTILE, HOSTILE]
    assert "<img" not in (tmp_path / "page.html").read_text()


def test_mistakes_are_usage_errors_and_leave_files_alone(tmp_path):
    run, page = make_run(tmp_path / "a", [train(1)]), tmp_path / "page.html"
    page.write_text("old")
    (tmp_path / "folder.html").mkdir()
    (broken := make_run(tmp_path / "b")).config.write_text("[")
    for runs, out, message in [
        ([run, RunFolder(tmp_path)], page, "not a run folder"),
        ([], page, "at least one"),
        ([broken], page, "damaged"),
        ([run], run.path / METRICS, "must end in .html"),
        ([run], tmp_path / "folder.html", "cannot write"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_report(runs, out)
    assert page.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "folder.html", "page.html"]


def test_a_reader_of_the_old_page_keeps_all_of_it(tmp_path):
    (page := tmp_path / "page.html").write_text("old")
    with page.open() as reader:
        assert reported(make_run(tmp_path / "a"))[0]["name"] == "a"
        assert reader.read() == "old"


def test_importing_loads_nothing_heavy():
    code = "import sys, sparring.runs.report; print({'torch', 'numpy', 'yaml', 'jinja2'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("step_seconds", [0.01, 1, 30])
@pytest.mark.parametrize("fails", [False, True])
def test_refreshing_takes_a_fiftieth_of_the_time_as_builds_slow_down(tmp_path, monkeypatch, step_seconds, fails):
    trained, builds = 0.0, []

    def build(*_):
        builds.append(0.01 + trained / 2000)
        if fails:
            raise OSError

    monkeypatch.setattr(live, "monotonic", lambda: trained + sum(builds))
    monkeypatch.setattr(live, "write_report", build)
    report = LiveReport(RunFolder(tmp_path))
    for _ in range(10_000):
        trained += step_seconds
        report.refresh()
    assert 0.01 < sum(builds) / trained < 0.021


def test_a_resumed_run_trains_before_it_builds_but_force_does_not_wait(tmp_path):
    folder = make_run(tmp_path / "a", [train(1, loss=1.0)], [episode(train(1), "a", {"text": "x" * 4_000_000})])
    report = LiveReport(folder)
    report.refresh()
    assert not (folder.path / "report.html").exists()
    report.refresh(force=True)
    assert data_in(folder.path / "report.html")[0]["step"] == 1


def test_a_failing_report_warns_once_and_recovers(tmp_path, caplog):
    folder = make_run(tmp_path / "a")
    (page := folder.path / "report.html").mkdir()
    report = LiveReport(folder)
    report.refresh()
    report.refresh(force=True)
    assert ["training goes on" in message for message in caplog.messages] == [True]
    page.rmdir()
    report.refresh(force=True)
    assert data_in(page)[0]["name"] == "a"


def hostile_run(path):
    rows = [train(1, **{HOSTILE: 1.0, "__proto__": 2.0}), {"kind": "warning", "step": 1, "text": HOSTILE}]
    shown = {HOSTILE: HOSTILE, "board": HOSTILE, "constructor": "a\u202eb\x1b\ud800"}
    games = [episode(validation(1), HOSTILE, shown, lineup=HOSTILE, metrics={HOSTILE: 1})]
    return make_run(path, rows, games, game=HOSTILE, model=HOSTILE)


def drawn(*runs):
    """The page's body after a real browser has run its script."""
    if not (browser := which("chromium") or which("chromium-browser") or which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on PATH")
    write_report(runs, page := runs[0].path.parent / "page.html")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *flags, f"--user-data-dir={page.parent / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    body = dom[dom.index("<h1>") :]
    assert 'id="settings"' in body, "the script stopped before the last section"
    return body


def test_a_browser_shows_hostile_text_as_text(tmp_path):
    body = re.sub(r'="[^"]*"', "", drawn(hostile_run(tmp_path / "a")))  # attributes may hold a bare "<"
    assert "<img" not in body and "<script" not in body
    texts = [unescape(text) for text in re.findall("<pre>(.*?)</pre>", body)]
    assert texts == [HOSTILE, HOSTILE, r"a\u{202e}b\u{1b}\u{d800}"]
    assert unescape(re.search("<figure><b>(.*?)</b>", body)[1]) == HOSTILE


def test_a_browser_draws_grids_and_boards_and_leaves_other_digits_alone(tmp_path):
    shown = {"first grid": "012\n345", "board": "X O c\nd X f\ng h O", "output": "12\n34"}
    body = drawn(make_run(tmp_path / "a", episodes=[episode(validation(0), "t", shown)], game="predict"))
    assert re.findall(r'<canvas width="(\d+)" height="(\d+)"', body) == [("49", "33")]
    assert "".join(re.findall(r"<td class=[^>]*>(.)</td>", body)) == "XOcdXfghO"
    assert "<pre>12\n34</pre>" in body
    assert "No step has been logged yet" in body


def test_a_browser_follows_a_message_and_compares_runs(tmp_path):
    messages = ["add the two numbers", "add two", "a+b"]
    games = [
        episode(validation(step), task, {"task": f"about {task}", "message": message})
        for step, message in enumerate(messages)
        for task in "tu"
    ]
    runs = [make_run(tmp_path / str(n), [train(1, reward=0.0), train(2, reward=n)], games, seed=n) for n in (1, 2)]
    body = drawn(*runs)
    assert re.findall("<pre>(.*?)</pre>", body) == ["about t", *messages]
    assert re.findall('<tr class="differs">(.*?)</tr>', body) == ["<td>seed</td><td>1</td><td>2</td>"]
    half, whole = ([float(p.split(",")[1]) for p in ps.split()] for ps in re.findall('points="(.*?)"', body))
    assert half == [whole[0], pytest.approx(sum(whole) / 2)]
