import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.learn.advantages import group_relative

SCALES = ["group", "batch", "none"]


@pytest.mark.parametrize(
    ("scale", "expected"),
    [("none", [-1, 1, -7, 7]), ("group", [-1, 1, -1, 1]), ("batch", [-0.2, 0.2, -1.4, 1.4])],
)
def test_each_reward_is_compared_within_its_group(scale, expected):
    first, second = group_relative([[1, 3], [0, 14]], scale)
    assert first + second == pytest.approx(expected, abs=1e-3)


@settings(derandomize=True)
@given(st.floats(-1e9, 1e9), st.integers(1, 20), st.sampled_from(SCALES))
def test_tied_rewards_give_exact_zeros(reward, size, scale):
    assert group_relative([[reward] * size, [0, 1]], scale)[0] == [0.0] * size


def test_rewards_that_differ_by_rounding_are_tied():
    assert group_relative([[0.1 + 0.2, 0.3, 0.3]], "group") == [[0.0, 0.0, 0.0]]


@settings(derandomize=True)
@given(st.floats(-1e6, 1e6), st.lists(st.floats(0, 1e-7), min_size=2, max_size=16), st.sampled_from(SCALES))
def test_near_ties_stay_small(reward, noise, scale):
    [advantages] = group_relative([[reward + extra for extra in noise]], scale)
    assert max(map(abs, advantages)) < 0.01
