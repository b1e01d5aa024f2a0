import pytest
from scipy.stats import ttest_rel

from sparring.workflows.scores import Change, paired_changes


def test_intervals_are_paired_by_task():
    old, new = [1.0, 5.0, 9.0, 2.0, 7.0], [2.0, 5.5, 11.0, 2.0, 9.0]
    before = {str(n): {"reward": value} for n, value in enumerate(old)}
    after = {str(n): {"reward": value} for n, value in reversed(list(enumerate(new)))} | {"unpaired": {"reward": 99.0}}
    change = paired_changes(before, after)["reward"]
    assert change.mean == pytest.approx(1.1)
    assert change.interval == pytest.approx(tuple(ttest_rel(new, old).confidence_interval()))


def test_one_task_gives_no_interval():
    assert paired_changes({"a": {"reward": 1.0}}, {"a": {"reward": 3.0}}) == {"reward": Change(2.0, None)}
