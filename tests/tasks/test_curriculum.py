from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.sequences import divide
from sparring.tasks.curriculum import Curriculum, CurriculumSettings, Progress

RUNGS = [["a", "b"], [], ["c"], ["d"]]


def test_a_rung_opens_once_the_top_one_succeeds_often_enough():
    curriculum = Curriculum(RUNGS, CurriculumSettings(threshold=0.75, window=4))
    seen = []
    for step in (
        [("a", True)] * 3,  # too few to tell
        [("b", False)] * 2,
        [("a", True)] * 3,
        [("a", True)] * 9 + [("c", False)] * 4,  # easier tasks do not count
        [("c", True)] * 3,
        [("d", False)] * 9,
    ):
        curriculum.record(step)
        seen.append("".join(curriculum.tasks))
    assert seen == ["ab", "ab", "abc", "abc", "abcd", "abcd"]


def test_patience_opens_a_rung_without_success_and_a_threshold_of_zero_opens_all():
    curriculum = Curriculum(RUNGS, CurriculumSettings(patience=2))
    assert [curriculum.record([("a", False)]) or len(curriculum.tasks) for _ in range(5)] == [2, 3, 3, 4, 4]
    assert len(Curriculum(RUNGS, CurriculumSettings(threshold=0)).tasks) == 4


def test_the_top_rung_gets_half_of_a_step_or_what_the_rungs_can_give():
    curriculum = Curriculum([list(range(20)), list("abc")], CurriculumSettings(patience=1))
    assert [(len(pool), count) for pool, count in curriculum.shares(5)] == [(20, 5)]
    curriculum.record([])
    assert [(len(pool), count) for pool, count in curriculum.shares(5)] == [(3, 3), (20, 2)]
    assert [count for _, count in curriculum.shares(16)] == [3, 13]


def test_saved_progress_gives_way_to_edited_settings():
    for threshold, saved, expected in [(0.5, 1, 1), (0.5, 7, 2), (0, 1, 2)]:
        curriculum = Curriculum(RUNGS, CurriculumSettings(threshold))
        curriculum.restore(Progress(saved))
        assert curriculum.progress.rung == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=4, unique=True), st.integers(2, 9), st.lists(st.booleans()))
def test_training_begins_with_the_easiest_tasks_and_never_gets_easier(difficulties, count, successes):
    rungs = divide(sorted(difficulties), count)
    assert [task for rung in rungs for task in rung] == sorted(difficulties)
    curriculum = Curriculum(rungs, CurriculumSettings(window=1))
    pools = [curriculum.tasks]
    for success in successes:
        curriculum.record([(curriculum.tasks[-1], success)])
        pools.append(curriculum.tasks)
    assert all(pool == sorted(difficulties)[: len(pool)] for pool in pools)
    assert [len(pool) for pool in pools] == sorted(map(len, pools))
    assert len(pools[0]) < len(difficulties) and (len(pools[-1]) > len(pools[0])) == any(successes)
