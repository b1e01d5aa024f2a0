import json
from statistics import fmean, pstdev

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sparring
from sparring import Outcome, UsageError
from sparring.learn.settings import LearnSettings, SpiralSettings
from sparring.rollout.driver import Episode
from sparring.rollout.players import Completion, Tokens
from sparring.rollout.table import Turn
from sparring.runs.checkpoints import read_state
from sparring.runs.folder import RunFolder
from sparring.workflows.credit import Credit, group
from sparring.workflows.settings import Settings
from tests import toy
from tests.workflows.test_train import QUICK, assert_same_run, read, train


def duel(model, out, *flags):
    return sparring.train(f"{toy.__file__}:Duel", model=model, out=out, flags=[*QUICK, *flags])


def episode(task, seats, **rewards):
    turns = [Turn(seat, Completion("", tokens=Tokens((0,), (n,), (0.0,), 1.0))) for n, seat in enumerate(seats)]
    return Episode(toy.Word(task), 0, turns, Outcome(rewards, True))


def edit_config(run, change):
    config = yaml.safe_load((run / "config.yaml").read_text())
    change(config)
    (run / "config.yaml").write_text(yaml.safe_dump(config))


def test_ppo_gets_each_seats_turns_in_order_with_its_reward():
    batch = Credit(Settings(algorithm="ppo")).assign(group([episode("a", "xox", x=1, o=-1)]))
    assert [(*t.row.completion, t.advantage, t.last_turn) for t in batch] == [
        (0, 1, False),
        (2, 1, True),
        (1, -1, True),
    ]


@pytest.mark.parametrize(("baseline", "expected"), [(True, [0.95, -0.95]), (False, [1, -1])])
def test_spirals_baselines_carry_over_to_other_steps_and_tasks_unless_turned_off(baseline, expected):
    credit = Credit(Settings(algorithm="spiral", spiral=SpiralSettings(baseline)))
    first, second = (credit.assign(group([episode(task, "xo", x=1, o=-1)])) for task in "ab")
    assert [t.advantage for t in first + second] == pytest.approx([1, -1, *expected])


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.floats(-100, 100), min_size=2, max_size=8), st.floats(-100, 100), st.sampled_from(["ppo", "spiral"]))
def test_a_tasks_normalised_rewards_have_mean_0_and_deviation_1_or_are_zero_if_tied(rewards, tie, algorithm):
    assume(pstdev(rewards) > 0.02)
    run = Settings(algorithm=algorithm, learn=LearnSettings(normalize_rewards=True), spiral=SpiralSettings(False))
    episodes = [episode("a", "x", x=reward) for reward in rewards] + [episode("b", "x", x=tie)] * 3
    *varied, one, two, three = (t.advantage for t in Credit(run).assign(group(episodes)))
    assert (fmean(varied), pstdev(varied)) == pytest.approx((0, 1), abs=0.01)
    assert one == two == three == 0


@pytest.mark.parametrize(
    ("flags", "logged"),
    [
        (["--algorithm=ppo", "--learn.minibatches=2"], {"value_loss", "policy_loss", "explained_variance"}),
        ([], {"digits_baseline", "capitals_baseline"}),  # the game's own default
    ],
)
def test_both_seats_of_a_game_of_several_turns_learn(model, tmp_path, flags, logged):
    rows = read(duel(model, tmp_path, "--steps=40", "--learn.learning_rate=0.004", *flags), kind="train")
    for seat in ("digits", "capitals"):
        assert fmean(row[seat] for row in rows[:3]) < 0.15 and fmean(row[seat] for row in rows[-3:]) > 0.4
    assert logged <= set(rows[0])


def test_the_reward_rises_with_one_attempt_at_each_task(model, tmp_path):
    flags = ["--rollout.group_size=1", "--rollout.tasks=8", "--seats.writer.temperature=0.7"]
    run = train(model, tmp_path, "--algorithm=ppo", "--steps=60", "--learn.learning_rate=0.004", *flags)
    rewards = [row["reward"] for row in read(run, kind="train")]
    assert fmean(rewards[:5]) < 1 and fmean(rewards[-5:]) > 2
    assert read_state(RunFolder(run).checkpoints()[60])["trainer"]["task_weights"] == {}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rollout.group_size=1"], "GRPO compares"),
        (["--rollout.group_size=1", "--algorithm=spiral", "--learn.normalize_rewards=true"], "normalize_rewards"),
        (["--rollout.group_size=1", "--algorithm=ppo", "--rollout.tasks=1"], "PPO whitens"),
        (["--algorithm=dpo"], "algorithm"),
        (["--ppo.gae_lambda=1.1"], "ppo: gae_lambda"),
        (["--spiral.decay=1"], "spiral: decay"),
    ],
)
def test_settings_that_cannot_learn_are_refused_before_a_model_loads(tmp_path, flags, message):
    with pytest.raises(UsageError, match=message):
        train(str(tmp_path), tmp_path / "run", *flags)


@pytest.mark.parametrize("algorithm", ["ppo", "spiral"])
def test_a_resumed_run_equals_an_unbroken_one_and_kl_starts_at_the_warm_start(model, tmp_path, algorithm):
    flags = [f"--algorithm={algorithm}", "--warm_start.steps=2", "--learn.beta=0.1", "--eval.every=2"]
    flags += ["--rollout.group_size=1"]
    whole = duel(model, tmp_path / "whole", "--steps=4", *flags)
    broken = duel(model, tmp_path / "broken", "--steps=0", *flags)
    sparring.resume(broken, steps=2)
    assert_same_run(sparring.resume(broken, steps=4), whole)
    first, second, *_ = (row["kl"] for row in read(broken, kind="train"))
    assert first == pytest.approx(0, abs=1e-9) and second > 1e-3


def test_a_run_can_change_its_algorithm(model, tmp_path):
    run = train(model, tmp_path, "--steps=1")
    for step, algorithm in enumerate(["ppo", "spiral", "grpo"], 2):
        edit_config(run, lambda config, algorithm=algorithm: config.update(algorithm=algorithm))
        sparring.resume(run, steps=step)
    marks = [("value_loss" in row, "writer_baseline" in row) for row in read(run, kind="train")]
    assert marks == [(False, False), (True, False), (False, True), (False, False)]


def test_a_run_of_the_first_release_resumes_as_grpo(model, tmp_path):
    whole = train(model, tmp_path / "whole", "--steps=2", "--eval.every=1")
    old = train(model, tmp_path / "old", "--steps=1", "--eval.every=1")
    edit_config(
        old, lambda config: [config.pop(name) for name in ("algorithm", "ppo", "spiral", "curriculum", "store")]
    )
    file = RunFolder(old).checkpoints()[1] / "state.json"
    state = json.loads(file.read_text())
    file.write_text(
        json.dumps(state | {"trainer": {key: state["trainer"][key] for key in ("task_weights", "answers")}})
    )
    assert_same_run(sparring.resume(old, steps=2), whole)


def test_a_snapshot_seat_lags_by_its_interval_and_resumes_exactly(model, tmp_path):
    flags = ["--seats.capitals.player=snapshot", "--rollout.snapshot_every=3", "--warm_start.steps=1", "--eval.every=1"]
    whole = duel(model, tmp_path / "whole", "--steps=5", *flags)
    said = [row["shown"]["capitals"] for row in read(whole, "episodes.jsonl", "eval")]
    _, *steps = (tuple(said[start : start + 4]) for start in range(0, len(said), 4))  # the warm start is step 0
    assert steps[0] == steps[1] == steps[2] != steps[3] == steps[4] == steps[5]
    broken = duel(model, tmp_path / "broken", "--steps=4", *flags)
    assert_same_run(sparring.resume(broken, steps=5), whole, files=3)
    assert sparring.evaluate(whole, checkpoint="last")[-1]["capitals"] == read(whole)[-1]["capitals"]
