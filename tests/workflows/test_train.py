import json
import shutil
import signal
import subprocess
import sys
from statistics import fmean
from unittest.mock import Mock

import pytest
import torch
import yaml
from safetensors.torch import load_file

import sparring
from sparring import UsageError
from sparring.rollout.players import PromptTooLong
from sparring.runs.checkpoints import read_state
from sparring.runs.folder import RunFolder
from sparring.workflows.seating import ModelPlayer
from tests import toy

GAME = f"{toy.__file__}:Digits"
QUICK = ["--rollout.tasks=4", "--learn.learning_rate=0.01", "--hardware.device=cpu", "--hardware.precision=fp32"]


def train(model, out, *flags):
    return sparring.train(GAME, model=model, out=out, flags=[*QUICK, *flags])


def read(run, log="metrics.jsonl", kind=None):
    rows = [json.loads(line) for line in (run / log).read_text().splitlines()]
    return [row for row in rows if kind in (None, row["kind"])]


def assert_same_run(run, other, files=2):
    def untimed(rows):
        return [
            {name: value for name, value in row.items() if not name.endswith(("seconds", "memory_gib"))} for row in rows
        ]

    assert untimed(read(run)) == untimed(read(other))
    assert read(run, "episodes.jsonl") == read(other, "episodes.jsonl")
    last, other_last = (max(RunFolder(folder).checkpoints().values()) for folder in (run, other))
    assert len(list(last.glob("*.safetensors"))) == files
    for file in last.glob("*.safetensors"):
        torch.testing.assert_close(load_file(file), load_file(other_last / file.name), atol=0, rtol=0)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--learn.beta=0.01", "--learn.epochs=2", "--learn.minibatches=2", "--hardware.precision=bf16"],
        ["--policy.method=full", "--policy.layers=[-1]", "--hardware.fast_path=false"],
    ],
)
def test_a_tiny_models_reward_rises(model, tmp_path, flags):
    run = train(model, tmp_path, "--steps=40", "--learn.learning_rate=0.004", "--seats.writer.temperature=0.7", *flags)
    rewards = [row["reward"] for row in read(run, kind="train")]
    assert fmean(rewards[:3]) < 1.5 and fmean(rewards[-3:]) > 4
    before, after = sparring.evaluate(run, split="test")
    assert (before["stage"], after["stage"], after["episodes"]) == ("untrained", "step 40", 2)
    assert after["change_from"]["untrained"]["reward"]["mean"] == pytest.approx(after["reward"] - before["reward"])
    assert after["reward"] > before["reward"] + 2
    assert sparring.evaluate(run, checkpoint="last")[-1]["reward"] == read(run, kind="eval")[-1]["reward"]


def test_a_run_folder_holds_settings_logs_and_the_latest_checkpoints(model, tmp_path, capsys):
    flags = ["--steps=7", "--eval.every=3", "--show.every=2", "--checkpoint.every=2", "--checkpoint.keep=2"]
    run = train(model, tmp_path, *flags, "--game.target=3")
    assert yaml.safe_load((run / "config.yaml").read_text())["game"] == {"target": 3}
    assert json.loads((run / "run.json").read_text())["format"] == 1
    rows = read(run, kind="train")
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6, 7]
    names = "reward success_rate loss entropy grad_norm learning_rate logprob_gap seconds tied_share digits"
    assert all(isinstance(row[name], float) for row in rows for name in names.split())
    assert [row["step"] for row in read(run, kind="eval")] == [0, 3, 6, 7]
    assert [row["step"] for row in read(run, "episodes.jsonl", "train")] == [2] * 32 + [4] * 32 + [6] * 32
    best = max(read(run, kind="eval")[1:], key=lambda row: (row["reward"], row["step"]))["step"]
    assert set(RunFolder(run).checkpoints()) == {0, best, 6, 7}
    out, err = capsys.readouterr()
    assert out == ""
    assert all(text in err for text in ("step 7/7", "left", "success rate", "step 6, task word", "95% interval"))


def test_tied_groups_are_logged_and_give_no_gradient(model, tmp_path):
    run = train(model, tmp_path, "--steps=2", "--seats.writer.temperature=1e-6")
    assert [(row["tied_share"], row["grad_norm"]) for row in read(run, kind="train")] == [(1.0, 0.0)] * 2


def test_a_warm_start_teaches_the_demonstrations(model, tmp_path):
    run = train(model, tmp_path, "--steps=1", "--warm_start.steps=60", "--warm_start.learning_rate=0.01")
    said = {row["shown"]["text"] for row in read(run, "episodes.jsonl", "eval") if row["stage"] == "warm start"}
    assert said == {"2468"}
    assert [row["stage"] for row in sparring.evaluate(run)] == ["untrained", "warm start", "step 1"]


@pytest.mark.parametrize("flags", [["--hardware.precision=bf16", "--warm_start.steps=2"], ["--policy.method=full"]])
def test_a_resumed_run_equals_an_unbroken_one(model, tmp_path, flags):
    flags = [*flags, "--learn.beta=0.1", "--learn.schedule=linear", "--eval.every=3", "--show.every=1"]
    whole = train(model, tmp_path / "whole", "--steps=6", "--learn.horizon=3", *flags)
    broken = train(model, tmp_path / "broken", "--steps=3", *flags)
    assert_same_run(sparring.resume(broken, steps=6), whole)

    for lost in ("step-000006", "step-000003 step-000006"):  # as after a kill
        for name in lost.split():
            shutil.rmtree(broken / "checkpoints" / name, ignore_errors=True)
        (broken / "checkpoints" / "unfinished").mkdir()
        with (broken / "metrics.jsonl").open("a") as log:
            log.write('{"kind": "tra')
        assert_same_run(sparring.resume(broken), whole)


def test_a_run_that_stopped_before_its_first_checkpoint_starts_over(model, tmp_path, monkeypatch):
    whole = train(model, tmp_path / "whole", "--steps=2", "--warm_start.steps=2")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "commit", Mock(side_effect=KeyboardInterrupt))
        train(model, tmp_path / "broken", "--steps=2", "--warm_start.steps=2")
    assert_same_run(sparring.resume(tmp_path / "broken"), whole)


def edit_rank(run):
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("rank: 16", "rank: 8"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: shutil.rmtree(run / "checkpoints"), "checkpoints of .* are gone"),
        (
            lambda run: [file.write_text("{") for file in run.glob("checkpoints/*/state.json")],
            "no checkpoint .* is whole",
        ),
        (lambda run: (run / "run.json").write_text('{"format": 2}'), "upgrade"),
        (edit_rank, "other policy settings"),
    ],
)
def test_a_damaged_run_is_named_and_keeps_its_logs(model, tmp_path, damage, message):
    run = train(model, tmp_path, "--steps=2")
    metrics = read(run)
    damage(run)
    with pytest.raises(UsageError, match=message):
        sparring.resume(run, steps=3)
    assert read(run) == metrics


def test_a_fine_tuned_checkpoint_is_a_model_to_train_on(model, tmp_path):
    first = train(model, tmp_path / "first", "--steps=5", "--policy.method=full")
    second = train(str(first / "checkpoints/step-000005"), tmp_path / "second", "--steps=0")
    assert read(second, kind="eval")[0]["digits"] == read(first, kind="eval")[-1]["digits"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_saves_the_step_and_a_running_run_cannot_be_resumed(model, tmp_path, number):
    command = [sys.executable, "-m", "sparring", "train", GAME, "--model", model, "--out", tmp_path, *QUICK]
    flags = ["--steps=100000", "--checkpoint.every=100000", "--show.every=0"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("step 2/") for line in process.stderr)
            with pytest.raises(UsageError, match="another process"):
                sparring.resume(tmp_path)
            process.send_signal(number)
            assert "sparring resume" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert max(RunFolder(tmp_path).checkpoints()) == read(tmp_path, kind="train")[-1]["step"] >= 2


def test_a_run_is_never_overwritten_or_resumed_wrongly(model, tmp_path):
    run = train(model, tmp_path / "run", "--steps=2")
    metrics = read(run)
    with pytest.raises(UsageError, match="already in use"):
        train(model, run)
    with pytest.raises(UsageError, match="already at step 2"):
        sparring.resume(run, steps=1)
    sparring.resume(run)
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("tasks: starter", "tasks: other"))
    with pytest.raises(UsageError, match="not those that"):
        sparring.resume(run, steps=3)
    assert read(run) == metrics


def test_a_wrong_model_leaves_no_run_folder(tmp_path):
    with pytest.raises(UsageError, match="cannot load the model"):
        train(str(tmp_path), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_warning_reaches_the_terminal_the_log_the_tracker_and_the_report_once_across_a_resume(
    model, tmp_path, capsys
):
    pytest.importorskip("tensorboard")
    flags = ["--seats.writer.temperature=1e-6", "--track.tensorboard=true", "--track.offline=true"]
    run = sparring.resume(sparring.resume(train(model, tmp_path, "--steps=3", *flags), steps=6), steps=12)
    assert [row["step"] for row in read(run, kind="warning") if "tied" in row["text"]] == [5]
    assert capsys.readouterr().err.count("Warning: Rewards tied") == 1
    assert any(b"Rewards tied" in file.read_bytes() for file in (run / "trackers/tensorboard").glob("events*"))
    assert "Rewards tied" in (run / "report.html").read_text()
    assert sparring.report(run, out=tmp_path / "other.html").read_text() == (run / "report.html").read_text()


@pytest.mark.parametrize(("limit", "kept"), [(2, True), (3, False)])
def test_remembered_answers_outlast_a_resume_only_if_their_seat_is_unchanged(model, tmp_path, limit, kept):
    seats = {"encoder": {"max_tokens": 4}, "decoder": {"model": model, "max_tokens": 2}}
    settings = {"tasks": "starter", "steps": 1, "eval": {"limit": 1}, "rollout": {"tasks": 1}, "seats": seats}
    run = RunFolder(sparring.train("compress", model=model, out=tmp_path, **settings))
    config = yaml.safe_load(run.config.read_text())
    config["seats"]["decoder"]["max_tokens"] = limit
    run.config.write_text(yaml.safe_dump(config))
    sparring.resume(run.path, steps=2)
    first, second = (
        {key for key, *_ in read_state(run.checkpoints()[step])["trainer"]["answers"]["decoder"]} for step in (1, 2)
    )
    assert first and second and (first <= second) is kept


def test_a_step_whose_prompts_are_all_too_long_is_passed_over(model, tmp_path, monkeypatch):
    answer = ModelPlayer.answer
    monkeypatch.setattr(  # validation is greedy
        ModelPlayer,
        "answer",
        lambda self, asks: [PromptTooLong("too long")] * len(asks) if self.sampling.temperature else answer(self, asks),
    )
    run = train(model, tmp_path, "--steps=2")
    assert [(row["episodes"], row["skipped"]) for row in read(run, kind="train")] == [(0, 32)] * 2
    assert "too long" in read(run, kind="warning")[0]["text"] and RunFolder(run).last_step() == 2
