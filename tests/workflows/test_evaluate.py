import json
from dataclasses import dataclass

import pytest

import sparring
from sparring import Outcome, UsageError
from sparring.cli import main
from sparring.games.compress import Compress, overlaps
from sparring.rollout.driver import Driver, Examiner
from sparring.runs.folder import RunFolder
from sparring.workflows.emergence import control_messages
from sparring.workflows.results import write_results
from tests import tiny, toy
from tests.scripted import Scripted
from tests.workflows.test_train import GAME, QUICK, train

STARTER = Compress().load_tasks("starter", 0)


@dataclass(frozen=True)
class Overfitting(toy.Digits):
    """What training pays for, validation punishes."""

    async def play(self, task, table):
        digits = (await super().play(task, table)).metrics["digits"]
        return Outcome({"writer": digits if table.learning else -digits}, digits > 0)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    return train(model, tmp_path_factory.mktemp("trained"), "--steps=12")


def test_the_checkpoint_is_chosen_on_validation_and_kept(model, tmp_path):
    flags = [*QUICK, "--steps=10", "--eval.every=1", "--checkpoint.every=5", "--checkpoint.keep=1"]
    run = sparring.train(f"{__file__}:Overfitting", model=model, out=tmp_path, flags=flags)
    _, *validations = (row for row in lines(run / "metrics.jsonl") if row["kind"] == "eval")
    best = max(validations, key=lambda row: (row["reward"], row["step"]))
    assert list(RunFolder(sparring.resume(run, steps=12)).checkpoints()) == [0, best["step"], 12]
    chosen = sparring.evaluate(run)[-1]
    assert (chosen["stage"], chosen["reward"]) == (best["stage"], best["reward"])
    assert "validation" in chosen["protocol"]["checkpoint"]
    assert sparring.evaluate(run, checkpoint="last")[-1]["reward"] < chosen["reward"]
    with pytest.raises(UsageError, match="must be one of best, last, 0"):
        sparring.evaluate(run, checkpoint=11)


def test_pass_at_k_of_an_untrained_model_follows_from_its_episodes(model, tmp_path, capsys):
    command = ["eval", GAME, "--model", model, "--samples", "6", "--game.target", "1", "--split", "train", "--json"]
    assert main([*command, "--out", str(tmp_path)]) == 0
    out, err = capsys.readouterr()
    [row] = map(json.loads, out.splitlines())
    episodes = lines(tmp_path / "episodes.jsonl")
    assert row["success_rate"] == pytest.approx(sum(e["success"] for e in episodes) / 48)
    assert row["pass@6"] == len({e["task_id"] for e in episodes if e["success"]}) / 8
    assert row["success_rate"] < row["pass@2"] < row["pass@5"] <= row["pass@6"]
    assert row["intervals"]["pass@2"][0] < row["pass@2"] < row["intervals"]["pass@2"][1]
    assert len(lines(tmp_path / "tasks.jsonl")) == 8 and lines(tmp_path / "summary.jsonl") == [row]
    assert "pass@1" in err and "at temperature 1" in err
    assert main([*command, "--out", str(tmp_path)]) == 2


def test_two_runs_are_compared_task_by_task_each_with_its_own_model(run, tmp_path):
    other = train(tiny.make_model(tmp_path / "model", num_hidden_layers=1), tmp_path / "other", "--steps=1")
    rival, untrained, trained = sparring.evaluate(run, against=other, model="ignored")
    assert [row["stage"] for row in (rival, untrained, trained)] == ["other, step 1", "untrained", "step 12"]
    assert rival["reward"] == sparring.evaluate(other)[-1]["reward"]
    lead = trained["change_from"]["other, step 1"]["reward"]["mean"]
    assert lead == pytest.approx(trained["reward"] - rival["reward"]) and lead > 1
    (tmp_path / "short.yaml").write_text("seats: {writer: {max_tokens: 2, top_p: 0.9}}")
    rows = sparring.evaluate(run, against=other, samples=2, config=tmp_path / "short.yaml")
    assert {row["protocol"]["writer_seat"] for row in rows} == {"policy, at temperature 1, top_p 0.9, up to 2 tokens"}
    with pytest.raises(UsageError, match="and not of execute"):
        sparring.evaluate("execute", against=other)


def test_tasks_that_a_run_trained_on_are_left_out_of_a_held_out_split(model, tmp_path, capsys):
    rows = [
        {
            "task_id": n,
            "text": f"Add {n}.",
            "code": "f = lambda x: x",
            "test_list": ["assert f(1) == 1", "assert f(2) == 2"],
        }
        for n in range(1000, 1100)
    ]
    (tmp_path / "tasks.json").write_text(json.dumps(rows))
    flags = ["--steps=0", "--seats.coder.max_tokens=1"]
    run = sparring.train("execute", model=model, tasks=tmp_path / "tasks.json", out=tmp_path / "run", flags=flags)
    own, reshuffled = (Compress().load_tasks(str(tmp_path / "tasks.json"), seed) for seed in (0, 1))
    clean = set(reshuffled.test) - set(own.train)
    assert sparring.evaluate(run, split="test", seed=1)[-1]["episodes"] == len(clean) < 10
    assert "trained on them" in capsys.readouterr().err
    (tmp_path / "tasks.json").write_text(json.dumps(rows[1:]))
    with pytest.raises(UsageError, match="not those that"):
        sparring.evaluate(run)
    assert sparring.evaluate(run, tasks=tmp_path / "tasks.json") and "Cannot check" in capsys.readouterr().err


def test_the_judge_gives_the_samples_the_verdicts_that_they_had(judge, tmp_path):
    tasks = STARTER.test[:6]
    codes = iter([task.reference.replace(task.tests.entry, "renamed") for task in tasks[:4]] + ["def f(): 0", "def f("])
    players = {"encoder": Scripted(lambda prompt: "x", learns=True), "decoder": Scripted(lambda prompt: next(codes))}
    rollout = Examiner(Driver(Compress(), players, judge, ("encoder",)), "0").play(tasks)
    write_results(tmp_path, Compress(), [], {"untrained": rollout}, {})
    verdicts = sparring.judge_python(tmp_path / "samples.jsonl", tasks="starter")
    assert (
        [row["passed"] for row in verdicts] == [e.outcome.success for e in rollout.episodes] == [True] * 4 + [False] * 2
    )


def test_each_control_is_what_its_name_says():
    sent = {task: "word " * n for n, task in enumerate(STARTER.test[:5])}
    controls = control_messages(sent, lambda text: len(text.split()))
    swapped = controls["another task's message"]
    assert sorted(swapped.values()) == sorted(sent.values())
    for length, task in enumerate(sent):
        own = {name: messages[task.id] for name, messages in controls.items()}
        assert swapped[task.id] != sent[task]
        assert own["description, cut to length"].split() == task.description.split()[:length]
        assert (own["empty message"], own["reference"]) == ("", task.reference)
        assert own["full description"] == Compress().encoder_prompt(task).text
        assert own["minified reference"].startswith("def " + own["function's name"] + "(")
        assert len(own["minified reference"]) < len(task.reference)
    assert overlaps("Triples number zq zq", STARTER.train[0]) == {"from_task_share": 0.5, "from_code_share": 0.25}


def test_compress_is_set_beside_its_controls_with_any_decoder(model, tmp_path, capsys):
    short = {"encoder": {"max_tokens": 5}, "decoder": {"model": model, "max_tokens": 2}}
    settings = {"tasks": "starter", "steps": 1, "eval": {"limit": 3}, "rollout": {"tasks": 1}, "seats": short}
    run = sparring.train("compress", model=model, out=tmp_path / "run", **settings)
    other = tiny.make_model(tmp_path / "other", num_hidden_layers=1)
    row = sparring.evaluate(run, split="test", limit=4, seats={"decoder": {"model": other}}, out=tmp_path / "out")[-1]
    assert row["protocol"]["decoder_seat"].startswith(other)
    lengths = {name: control["message_tokens"] for name, control in row["controls"].items()}
    assert lengths["empty message"] == 0 < lengths["description, cut to length"] <= row["message_tokens"]
    assert (
        lengths["another task's message"]
        == row["message_tokens"]
        < lengths["minified reference"]
        < lengths["reference"]
    )
    assert [(stage["stage"], len(stage["messages"])) for stage in row["history"]] == [("untrained", 3), ("step 1", 3)]
    assert len(lines(tmp_path / "out/tasks.jsonl")) == 4 * (2 + 7)
    assert "Pass rate against message length" in capsys.readouterr().err
    assert "controls" not in sparring.evaluate(run, limit=1, controls=False)[-1]


def test_a_cotrained_encoder_can_be_tried_on_a_frozen_decoder(model, tmp_path):
    seats = {"encoder": {"max_tokens": 2}, "decoder": {"max_tokens": 2}}
    settings = {"tasks": "starter", "steps": 0, "eval": {"limit": 1}, "seats": seats, "rules": {"cotrain": True}}
    run = sparring.train("compress", model=model, out=tmp_path, **settings)
    own, swapped, untrained = (
        sparring.evaluate(run, limit=1, controls=False, flags=flags)[-1]["protocol"]["decoder_seat"]
        for flags in ([], ["--seats.decoder.model", model], ["--game.cotrain", "false"])
    )
    assert own.startswith("policy") and swapped.startswith(f"{model}, greedy")
    assert untrained.startswith("frozen, greedy")
