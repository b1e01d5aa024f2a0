from collections import Counter

import pytest

from sparring.errors import UsageError
from sparring.tasks.splits import Splits, fingerprint, split_by_seed

IDS = [str(i) for i in range(100)]


@pytest.mark.parametrize(("count", "sizes"), [(100, [80, 10, 10]), (9, [7, 1, 1]), (3, [1, 1, 1]), (2, [1, 1, 0])])
def test_a_tenth_each_is_held_out_and_train_is_served_first(count, sizes):
    counts = Counter(split_by_seed(IDS[:count], seed=0).values())
    assert [counts["train"], counts["validation"], counts["test"]] == sizes


def test_the_split_depends_on_the_seed_and_not_on_order():
    assert split_by_seed(IDS, seed=0) == split_by_seed(IDS[::-1], seed=0) != split_by_seed(IDS, seed=1)


def test_selecting_an_unknown_or_empty_split_is_an_error():
    splits = Splits(("a",), ("b",), (), sha256="")
    assert splits.select("val") == ("b",)
    with pytest.raises(UsageError, match="test split is empty: the task set has 1 train, 1 validation and 0 test"):
        splits.select("test")
    with pytest.raises(UsageError, match="no split 'notes'"):
        splits.select("notes")


def test_a_fingerprint_ignores_how_a_description_was_typed():
    assert fingerprint("Caf\u00e9 a + b.") == fingerprint("cafe\u0301\u00a0a  + b") != fingerprint("Caf\u00e9 a - b.")
