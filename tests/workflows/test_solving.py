"""`solve`, with a scripted OpenAI-compatible server on loopback."""

import json

import pytest

import sparring
from sparring.cli import main
from sparring.rollout import server as client
from sparring.runs.store import Solution, Store
from sparring.tasks.grids import read_grid_tasks
from sparring.tasks.submission import read_solutions, write_submission
from sparring.workflows import solving
from tests.chat_server import serving

FLIP = "def p(grid):\n    flipped = grid[::-1]\n    return flipped\n"
RULES = {"task001": lambda g: g[::-1], "task002": lambda g: g + g, "task003": lambda g: g[:1]}


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch, f"Sure:\n```python\n{FLIP}```\nThat is all.") as server:
        yield server


@pytest.fixture
def options(server, tmp_path):
    (tasks := tmp_path / "tasks").mkdir()
    for name, rule in RULES.items():
        pairs = [{"input": grid, "output": rule(grid)} for grid in ([[n, 1], [2, 3], [4, n]] for n in range(5, 10))]
        (tasks / f"{name}.json").write_text(json.dumps({"train": pairs[:2], "test": pairs[2:]}))
    return {"tasks": tasks, "server": server.url, "model": "any", "out": tmp_path / "submission.zip"}


def flags(options):
    return ["solve", "golf", *(f"--{name}={value}" for name, value in options.items())]


@pytest.mark.parametrize(
    "answer",
    [
        FLIP,
        f"Here:\n```\n{FLIP}print(p(input()))\n```",
        f"Input:\n```python\n[[1, 2]]\n```\nDraft:\n```python\np = max\n```\nNo. Final:\n```python\n{FLIP}```",
    ],
)
def test_answers_are_judged_shrunk_and_submitted_with_their_score(server, options, capsys, answer):
    server.reply = lambda body: (200, answer)
    assert main([*flags(options), "--samples=3", "--temperature=0.5", "--top_p=0.9"]) == 0
    assert read_solutions(options["out"]) == {"task001": b"p=lambda a:a[::-1]"}
    assert capsys.readouterr().out.endswith("1 of 3 tasks solved in 18 bytes; score 2,482\n")
    assert {(r["path"], r["model"], r["temperature"], r["top_p"]) for r in server.seen} == {
        ("/v1/chat/completions", "any", 0.5, 0.9)
    }
    assert len({request["seed"] for request in server.seen}) == 9
    assert [row["score"] for row in sparring.judge_golf(options["out"], tasks=options["tasks"])] == [2482]


def test_the_best_of_many_samples_is_kept_and_only_right_programs_are(server, options):
    answers = ["p=lambda g:g*2", "p=lambda g:[*g,*g,*[]]", "p=lambda g:(", "p=lambda g:g"]
    server.reply = lambda body: (200, answers[body["seed"] % 4])
    rows = sparring.solve("golf", samples=80, **options)
    assert [(row["task_id"], row["bytes"]) for row in rows] == [("task001", None), ("task002", 14), ("task003", None)]
    assert len(server.seen) == 3 * 80


def test_a_stopped_search_leaves_a_submission_and_goes_on_without_repeating_itself(server, options, monkeypatch):
    monkeypatch.setattr(solving, "BATCH_EPISODES", 2)
    count = Store.count_attempts

    def stop_after_two(store, sampler, *rest):
        count(store, sampler, *rest)
        if len(store.attempts(sampler)) == 2:
            raise KeyboardInterrupt

    server.reply = lambda body: (200, "p=lambda g:g[:1] ")
    with monkeypatch.context() as patch:
        patch.setattr(Store, "count_attempts", stop_after_two)
        assert main([*flags(options), "--samples=2"]) == 130
    assert list(read_solutions(options["out"])) == ["task003"]
    for samples, requests in ((2, 6), (2, 6), (3, 9), (0, 9)):
        sparring.solve("golf", samples=samples, **options)
        assert len(server.seen) == len({request["seed"] for request in server.seen}) == requests
    sparring.solve("golf", samples=5, temperature=0, limit=2, **options)
    assert len(server.seen) == 9 + 2  # greedy is another sampler, with one answer to give


def test_nothing_in_an_existing_submission_is_lost(options):
    own = {"task001": b"p=lambda g:[]", "task002": b"p=lambda g:g*2", "task003": b"wrong", "task400": b"elsewhere"}
    write_submission(options["out"], own)
    sparring.solve("golf", samples=1, **options)
    assert read_solutions(options["out"]) == own | {"task001": b"p=lambda a:a[::-1]"}
    digest = read_grid_tasks(str(options["tasks"]))["task001"].digest
    assert Store(options["out"].with_name("solutions.sqlite")).ranked(digest)[-1].source == own["task001"]


def test_a_stored_program_that_fails_on_the_chosen_python_gives_way(options, contest_python):
    later, portable = b"p=lambda g:f'{''}'or g[::-1]", b"p=lambda grid: list(reversed(grid)) + [] + []"
    task = read_grid_tasks(str(options["tasks"]))["task001"]
    store = Store(options["out"].parent / "solutions.sqlite")
    store.add(Solution(task.digest, task.id, source, shrunk=True) for source in (later, portable))
    for python, expected in ((None, later), (contest_python, portable)):
        sparring.solve("golf", **options, samples=0, sandbox={"python": python})
        assert read_solutions(options["out"]) == {"task001": expected}


def test_what_reaches_the_zip_during_the_search_is_kept(server, options):
    def reply(body):
        write_submission(options["out"], {"task002": b"p=lambda g:g*2"})
        return 200, FLIP

    server.reply = reply
    sparring.solve("golf", samples=1, limit=1, **options)
    assert read_solutions(options["out"])["task002"] == b"p=lambda g:g*2"


@pytest.mark.parametrize(
    ("change", "message"),
    [({"tasks": "starter"}, "would mix"), ({"store": "OUT"}, "different files"), ({"out": "NEW"}, "nothing to submit")],
)
def test_mistakes_that_would_spoil_a_submission_are_refused(options, change, message):
    write_submission(options["out"], {"task002": b"p=lambda g:g*2"})
    paths = {"OUT": options["out"], "NEW": options["out"].with_name("new.zip")}
    with pytest.raises(sparring.UsageError, match=message):
        sparring.solve("golf", samples=0, **options | {name: paths.get(v, v) for name, v in change.items()})
    assert read_solutions(options["out"]) == {"task002": b"p=lambda g:g*2"}


def test_a_solution_does_not_count_for_a_task_whose_pairs_changed(options):
    assert sparring.solve("golf", samples=1, **options)[0]["passed"]
    other = (options["tasks"] / "task002.json").read_bytes()
    (options["tasks"] / "task001.json").write_bytes(other)
    assert not sparring.solve("golf", samples=0, **options)[0]["passed"]


def test_a_busy_server_is_asked_again_and_a_long_prompt_is_shortened(server, options):
    def reply(body):
        if body["messages"][-1]["content"].count("out\n") > 1:
            return 400, "This model's maximum context length is 99 tokens"
        return (503, "busy") if sum(seen["seed"] == body["seed"] for seen in server.seen) < 3 else (200, FLIP)

    server.reply = reply
    assert sparring.solve("golf", samples=1, **options)[0]["passed"]


@pytest.mark.parametrize(("status", "requests"), [(401, 1), (500, 3), (201, 1)])
def test_a_failing_server_is_named_without_the_key_and_counts_no_attempt(
    server, options, capsys, monkeypatch, status, requests
):
    monkeypatch.setenv("OPENAI_API_KEY", "other-secret")
    monkeypatch.setenv(client.KEY_VARIABLE, "own-secret")
    good, server.reply = server.reply, lambda body: (status, "no" if status == 201 else "bad key own-secret")
    assert main([*flags(options), "--samples=1", "--limit=1"]) == 2
    message = capsys.readouterr().err
    assert options["server"] in message and "secret" not in message
    assert [request["key"] for request in server.seen] == ["Bearer own-secret"] * requests
    server.reply = good
    sparring.solve("golf", samples=1, limit=1, **options)
    assert len(server.seen) == requests + 1
