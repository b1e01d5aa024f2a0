from collections import Counter
from random import Random

import pytest

from sparring.tasks.draw import Draw

TASKS = [(name, name) for name in "abcd"]


def share_of_a(draw):
    return Counter(draw.choose(TASKS, 1, Random(seed))[0] for seed in range(3000))["a"] / 3000


def test_a_task_without_signal_is_drawn_less_often_until_it_gives_one():
    draw = Draw(floor=0.1)
    for _ in range(50):
        draw.record("a", signal=False)
    assert share_of_a(draw) == pytest.approx(0.1 / 3.1, abs=0.01)
    draw.record("a", signal=True)
    assert share_of_a(draw) == pytest.approx(0.25, abs=0.03)


def test_a_step_never_has_one_task_twice():
    assert sorted(Draw(floor=0.1).choose(TASKS, 10, Random(0))) == list("abcd")
