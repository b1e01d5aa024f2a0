import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.learn.advantages import generalised, group_relative, seat_relative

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


def test_gae_on_a_worked_example():
    # The errors are 0.5 * 2 - 1, 0.5 * 4 - 2 and 12 - 4.
    assert generalised(12, [1, 2, 4], gamma=0.5, gae_lambda=0.5) == [0.5, 2, 8]


@settings(derandomize=True)
@given(st.floats(-9, 9), st.lists(st.floats(-9, 9), min_size=1, max_size=12), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_later_errors(reward, values, gamma, gae_lambda):
    rewards, following = [0] * (len(values) - 1) + [reward], [*values[1:], 0]
    errors = [r + gamma * after - before for r, before, after in zip(rewards, values, following, strict=True)]
    sums = [sum((gamma * gae_lambda) ** n * error for n, error in enumerate(errors[t:])) for t in range(len(values))]
    assert generalised(reward, values, gamma, gae_lambda) == pytest.approx(sums, abs=1e-9)


def test_a_seats_baseline_is_its_own_and_is_read_before_it_moves():
    before = {"x": 0.2}
    advantages, after = seat_relative("xoxo", [1, -1, 0, -1], before, decay=0.95)
    assert advantages == pytest.approx([0.8, -1, -0.24, -0.95])
    assert after == pytest.approx({"x": 0.228, "o": -0.0975})
    assert before == {"x": 0.2}
