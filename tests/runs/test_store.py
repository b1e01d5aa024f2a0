import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.errors import UsageError
from sparring.runs.store import Solution, Store

entries = st.tuples(st.sampled_from("ab"), st.binary(max_size=3), st.sampled_from([0.0, 0.5, 1.0]))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(entries, max_size=12))
def test_every_solution_comes_back_once_ranked_by_correctness_and_then_bytes(tmp_path_factory, added):
    path = tmp_path_factory.mktemp("store") / "store.sqlite"
    for half in (added[::2], added, added[1::2]):
        Store(path).add(Solution(digest, "task", source, share) for digest, source, share in half)
    for digest in "ab":
        ranked = Store(path).ranked(digest)
        best = {source: share for task, source, share in sorted(added) if task == digest}
        assert sorted((s.source, s.correctness) for s in ranked) == sorted(best.items())
        keys = [(-solution.correctness, len(solution.source)) for solution in ranked]
        assert keys == sorted(keys)


def test_the_best_text_is_neither_wrong_nor_unreadable(tmp_path):
    store = Store(tmp_path / "store.sqlite")
    assert store.best_text("a", bytes.decode) is None and not store.path.exists()
    store.add(
        Solution("a", "1", *row) for row in [(b"p", 0.9), (b"#coding:L1\n\xff",), (b"def p(g):\r\n return g\r\n",)]
    )
    assert store.best_text("a", bytes.decode) == "def p(g):\n return g"


def test_writers_can_share_a_new_store(tmp_path):
    store = Store(tmp_path / "store.sqlite")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: store.add([Solution("a", "1", bytes(n))]), range(24)))
    assert len(store.ranked("a")) == 24


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (None, "not a database"),
        ("PRAGMA application_id = 7", "another program"),
        ("PRAGMA user_version = 2", "upgrade"),
    ],
)
def test_a_file_that_is_no_store_of_ours_is_refused_and_left_alone(tmp_path, statement, message):
    store = Store(tmp_path / "file")
    store.create()
    if statement:
        with closing(sqlite3.connect(store.path)) as database:
            database.execute(statement)
    else:
        store.path.write_text("notes\n" * 99)
    before = store.path.read_bytes()
    with pytest.raises(UsageError, match=message):
        store.create()
    assert store.path.read_bytes() == before
