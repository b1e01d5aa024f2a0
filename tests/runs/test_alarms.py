import json
from random import Random
from statistics import fmean

import pytest

from sparring.runs.alarms import Alarms
from sparring.workflows.scores import reward_error


def steps(name, values, **more):
    return [{"kind": "train", "step": step, name: value, **more} for step, value in enumerate(values, 1)]


def validation(step, rewards):
    scores = {str(task): {"reward": reward} for task, reward in enumerate(rewards)}
    return {"kind": "eval", "step": step, "stage": f"step {step}", "reward": fmean(rewards), **reward_error(scores)}


def validations(*rates, episodes=100, low=0.0, high=1.0):
    return [
        validation(n, [high if t < round(rate * episodes) else low for t in range(episodes)])
        for n, rate in enumerate(rates)
    ]


def raised(rows, seats=()):
    alarms = Alarms(seats)
    return [(row["step"], text) for row in rows for text in alarms.check(row)]


def when(rows, seats=()):
    return [step for step, _ in raised(rows, seats)]


def test_ties_warn_once_and_again_only_after_recovery():
    assert when(steps("tied_share", [1] * 20)) == [5]
    assert when(steps("tied_share", [1] * 5 + [0.6] + [1] * 10)) == [5]
    assert when(steps("tied_share", [1] * 5 + [0.3] * 5 + [1] * 10)) == [5, 15]
    assert when(steps("tied_share", [1, 1, 1, 1, 0.5] * 6)) == []


@pytest.mark.parametrize(("success_rate", "advice"), [(0.0, "easier"), (1.0, "harder")])
def test_advice_on_ties_depends_on_whether_the_tasks_are_solved(success_rate, advice):
    [(_, text)] = raised(steps("tied_share", [1] * 5, success_rate=success_rate))
    assert advice in text


@pytest.mark.parametrize(
    ("entropies", "expected"),
    [
        ([2.2, 2.6, 2.1, 1.9, 1.1, 0.52, 0.22, 0.25, 0.003, 9e-4, 5e-4, 3e-4, 2e-4], [11]),  # of a tictactoe run
        ([0.23, 0.18, 0.14, 0.14, 0.076, 0.12, 0.049, 0.088, 0.11, 0.055, 0.043, 0.04, 0.11, 0.05, 0.044], [11]),
        ([3.1, 3.2, 2.3, 1.9, 1.4, 1.1, 1, 1.2, 0.6, 0.4, 0.3, 0.3, 0.3], []),  # learning lowers it too
        ([0.3] * 5 + [0.001] + [0.3] * 5, []),
        ([0.04] * 20, []),
        ([0.001] * 20, [5]),
        ([0.3] * 5 + [0.01] * 5 + [0.3] * 5 + [0.01] * 5, [8, 18]),
    ],
)
def test_entropy_warns_when_it_collapses(entropies, expected):
    assert when(steps("entropy", entropies)) == expected


def test_only_watched_seats_warn_of_cut_off_answers():
    rows = steps("coder_cut_off_share", [0.4] * 5 + [0.7] * 9, X_cut_off_share=1.0)
    [(step, text)] = raised(rows, ["coder"])
    assert step == 7
    assert "seats.coder.max_tokens" in text
    assert when(rows, ["coder", "X"]) == [5, 7]
    assert when(rows) == []


def test_validation_warns_of_a_fall_from_its_best_that_noise_does_not_explain():
    # From 0.6 to 0.5 is 1.4 standard errors in 100 episodes, and 4.5 in 1,000.
    assert when(validations(0.3, 0.6, 0.5)) == []
    [(step, text)] = raised(validations(0.3, 0.6, 0.5, episodes=1000))
    assert step == 2
    assert "from 0.6 (step 1) to 0.5" in text
    assert when(validations(0.6, 0.55, 0.5, 0.45, 0.4, 0.45, 0.3, 0.6, 0.3)) == [4, 8]


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (-1, 40)])
def test_noise_alone_seldom_warns_of_validation_whatever_the_rewards_range(low, high):
    random = Random(0)
    rates = [[sum(random.random() < 0.6 for _ in range(100)) / 100 for _ in range(11)] for _ in range(100)]
    assert sum(bool(when(validations(*run, low=low, high=high))) for run in rates) <= 10  # 1% of 1,000 validations
    assert when(validations(0.6, 0.5, 0.3, low=low, high=high)) == [2]


def test_rows_that_lack_a_measure_or_hold_nan_are_passed_over():
    nan = float("nan")
    others = [{"kind": "warm_start", "step": 1, "loss": 1.0}, {"kind": "eval", "step": 0, "episodes": 3}]
    first, *later = validations(0.5, 0.9, 0.1)
    rows = [*others, first | {"reward": nan}, *later, *steps("entropy", [nan, 0.0, 0.0, nan, 0.0, 0.0, 0.0])]
    assert when(rows) == [2, 7]


def test_a_replayed_log_gives_the_warnings_of_an_unbroken_run():
    rows = steps("tied_share", [1] * 7 + [0] * 3 + [1] * 7, entropy=0.0) + validations(0.9, 0.2, 0.1)
    alarms, log = Alarms(), []
    for row in rows:
        log += [row, *({"kind": "warning", "step": row["step"], "text": text} for text in alarms.check(row))]
    logged = [(row["step"], row["text"]) for row in log if row["kind"] == "warning"]
    assert len(logged) == 4
    assert raised(json.loads(json.dumps(log))) == logged
