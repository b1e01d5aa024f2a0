import json

import pytest

import sparring
from sparring.games.execute import Execute
from sparring.judge.suite import parse_suite
from sparring.rollout.driver import Driver
from sparring.tasks.python import PythonTask
from tests import tiny
from tests.scripted import Scripted
from tests.workflows.test_train import read

REFERENCE = "def double(zq):\n    return 2 * zq"
ASSERTS = ["assert double(3) == 6", "assert double(7311) == 14622", "assert double(3)==6", "assert double(2) == 4"]
TASK = PythonTask("1", "Double a number.", "double(zq)", REFERENCE, parse_suite(ASSERTS, reference=REFERENCE))


def play(judge, answer, **rules):
    coder = Scripted(lambda prompt: answer, learns=True)
    [episode] = Driver(Execute(**rules), {"coder": coder}, judge).play([TASK], 1, "0", learning=True).episodes
    return episode.outcome, coder.batches[0][0].prompt


def test_the_prompt_shows_one_test_and_nothing_else_of_the_solution(judge):
    _, prompt = play(judge, "")
    assert ASSERTS[0] in prompt.text
    assert not any(secret in repr(prompt) for secret in ("7311", "14622", "double(2)", "zq"))


@pytest.mark.parametrize(
    ("answer", "plain", "partial"),
    [
        ("def double(x):\n    return x + x\nprint(double(input()))", 1, 1),
        ("from functools import partial\ndouble = partial(int.__mul__, 2)", 1, 1),
        ("def double(x):\n    return 6", 0, 0),  # passes the shown test, and its repeat
        ("def double(x):\n    return x * x", 0, 0.25),
        ("def double(x):\n    return 0 if x == 3 else 2 * x", 0, 0.5),
        ("def twice(x):\n    return x + x", 0, 0),
        ("print(1)", 0, 0),
        ("", 0, 0),
    ],
)
def test_the_shown_test_earns_nothing(judge, answer, plain, partial):
    outcome, _ = play(judge, answer)
    assert (outcome.rewards, outcome.success) == ({"coder": plain}, plain == 1)
    assert play(judge, answer, partial=0.5)[0].rewards == {"coder": partial}


@pytest.mark.parametrize(
    ("answer", "reward", "success"),
    [
        ("print(1)", 1, False),
        ("def double(x):\n    return 2 * x\nif __name__ == '__main__':\n    print(double(1))", 1, True),
        ("def double(x):\n    return 2 * x", 0.5, True),
        ("print(1)\ndef broken(:", -0.5, False),
        ("def f():\nreturn 1", -0.5, False),
        ("print(1)\n1 / 0", -1, False),
        ("print(1)\nimport sys\nsys.exit(0)", 1, False),
        ("print(1)\nraise SystemExit(3)", -1, False),
        ("while True: pass", -1, False),
    ],
)
def test_the_ladder_pays_for_running_and_success_still_means_passing(judge, answer, reward, success):
    outcome, prompt = play(judge, answer, reward="runs")
    assert (outcome.rewards, outcome.success, prompt.stop) == ({"coder": reward}, success, ("```",))


def test_a_task_with_no_test_to_hide_is_left_out(tmp_path):
    def load(*tests):
        rows = [
            {"task_id": n, "text": f"Task {n}", "code": REFERENCE, "test_list": asserts, "split": "test"}
            for n, asserts in enumerate(tests)
        ]
        (tmp_path / "tasks.json").write_text(json.dumps(rows))
        return Execute().load_tasks(str(tmp_path / "tasks.json"), 0)

    splits = load(ASSERTS[:1], ASSERTS, ASSERTS[::2])
    assert [task.id for task in splits.test] == ["1"] and "(0, 2)" in splits.notes[-1]
    with pytest.raises(sparring.UsageError, match="one to show and one to hide"):
        load(ASSERTS[:1])


def test_a_base_model_is_validated_before_every_few_steps_and_after(tmp_path):
    base = tiny.make_model(tmp_path / "base", template=None)
    flags = ["--seats.coder.max_tokens=4", "--rollout.tasks=2", "--eval.limit=2", "--eval.every=2", "--steps=3"]
    run = sparring.train("execute", preset="demo", model=base, tasks="starter", out=tmp_path / "run", flags=flags)
    assert [row["step"] for row in read(run, kind="eval")] == [0, 2, 3]
