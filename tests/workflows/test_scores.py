from itertools import combinations
from statistics import fmean

import pytest
from scipy.stats import binom, ttest_rel

from sparring.workflows.display import estimate
from sparring.workflows.intervals import Estimate, change, level, pass_at
from sparring.workflows.scores import paired_changes


def test_intervals_are_paired_by_task():
    old, new = [1.0, 5.0, 9.0, 2.0, 7.0], [2.0, 5.5, 11.0, 2.0, 9.0]
    before = {str(n): {"reward": value} for n, value in enumerate(old)}
    after = {str(n): {"reward": value} for n, value in reversed(list(enumerate(new)))} | {"unpaired": {"reward": 99.0}}
    change = paired_changes(before, after)["reward"]
    assert change.mean == pytest.approx(1.1)
    assert change.interval == pytest.approx(tuple(ttest_rel(new, old).confidence_interval()))


def test_one_task_gives_no_interval():
    assert paired_changes({"a": {"reward": 1.0}}, {"a": {"reward": 3.0}}) == {"reward": Estimate(2.0, None)}


def test_two_of_five_to_five_of_five_is_not_progress_and_nor_is_three_of_three_certain():
    low, high = change("success_rate", [1, 1, 0, 0, 0], [1] * 5).interval
    assert low < 0 < 0.6 < high
    assert level("success_rate", [1] * 3).interval[0] < 0.5
    assert estimate("success_rate", level("success_rate", [0.0] * 3)) == "0.0% (0.0% to 62.0%)"


@pytest.mark.parametrize(("tasks", "rate"), [(5, 0.5), (20, 0.9), (90, 0.08), (500, 0.2)])
def test_a_rates_interval_covers_the_truth(tasks, rate):
    intervals = [level("pass@2", [1] * passes + [0] * (tasks - passes)).interval for passes in range(tasks + 1)]
    covered = sum(binom.pmf(passes, tasks, rate) for passes, (low, high) in enumerate(intervals) if low <= rate <= high)
    assert 0.93 < covered < 0.99


def test_pass_at_k_is_the_mean_over_all_draws_of_k():
    attempts = [1, 0, 0, 1, 0, 0, 0]
    for k in range(1, 8):
        assert pass_at(k, 7, 2) == pytest.approx(fmean(any(draw) for draw in combinations(attempts, k)))
