import pytest

from sparring import UsageError
from sparring.tasks.grids import load_grid_tasks, with_starter_tasks
from sparring.tasks.prediction import Quiz, load_prediction_tasks
from sparring.tasks.selection import DataSettings, selected
from sparring.tasks.splits import Splits

SPLITS = load_grid_tasks("starter", 0)


def choose(**settings):
    return selected(SPLITS, DataSettings(**settings), 0)


def test_each_task_validates_in_one_fold_and_trains_in_the_others_and_test_tasks_do_neither():
    pool, folds = {*SPLITS.train, *SPLITS.validation}, [choose(folds=5, fold=n) for n in range(5)]
    assert sorted(task.id for fold in folds for task in fold.validation) == sorted(task.id for task in pool)
    assert all(set(fold.train) == pool - set(fold.validation) and fold.test == SPLITS.test for fold in folds)
    assert len({fold.sha256 for fold in [*folds, SPLITS]}) == 6


def test_folds_never_train_on_a_fixed_set_nor_validate_on_added_starter_tasks():
    halves = DataSettings(folds=2)
    predict = selected(load_prediction_tasks("starter", 0), halves, 0)
    assert [sum(isinstance(task, Quiz) for task in tasks) for tasks in (predict.train, predict.validation)] == [0, 60]
    golf = selected(with_starter_tasks(Splits(SPLITS.test[:4], SPLITS.test[4:6], (), ""), 0), halves, 0)
    assert (len(golf.train), len(golf.validation)) == (784 + 3, 3)


def test_a_smaller_train_set_is_part_of_a_larger_one():
    small, large = choose(train_size=10), choose(train_size=100)
    assert len(small.train) == 10 and set(small.train) < set(large.train) < set(SPLITS.train)
    assert small.validation == SPLITS.validation and choose() is SPLITS


def test_a_held_out_category_still_validates():
    splits = choose(hold_out=["crop", "flip"])
    assert {t.category for t in splits.validation} - {t.category for t in splits.train} == {"crop", "flip"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"hold_out": ["crops"]}, "composition, crop"), ({"train_size": 785}, "only 784"), ({"fold": 1}, "fold must")],
)
def test_a_selection_that_cannot_be_made_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        choose(**settings)
