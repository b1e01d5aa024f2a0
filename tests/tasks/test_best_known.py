"""Reading tables of best-known lengths."""

import pytest

from sparring.errors import UsageError
from sparring.tasks.best_known import read_best_known


def read(tmp_path, text):
    (tmp_path / "best.csv").write_bytes(text.encode())
    return read_best_known(tmp_path / "best.csv")


@pytest.mark.parametrize(
    "text",
    [
        "task,best_bytes\n1,50\n20,61\n",
        "\ufeffBest Bytes;Task\r\n50,0;001\r\n;\r\n61;020\r\n",
        'Our records\n\ntask_id\tbytes\ttask name\n task001 \t"50"\tflip\ntask020\t61.0\ntask021\t\tunsolved',
    ],
)
def test_a_table_is_read_however_it_is_saved(tmp_path, text):
    assert read(tmp_path, text) == {"task001": 50, "task020": 61}


def test_arc_ids_are_kept_even_if_they_are_all_digits(tmp_path):
    assert read(tmp_path, "task,arc_id,bytes\n7,0a1b2c3d,9\n00000012,,8") == {
        "task007": 9,
        "0a1b2c3d": 9,
        "00000012": 8,
    }


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,many", "line 2: bytes must be a whole number"),
        ("1,1.000", "line 2: bytes must be a whole number"),
        ("1,1,200", "line 2: the row has more cells"),
        ("1,5\ntask001,6", "line 3: task001 is already listed"),
        (",5", "line 2: the task is missing"),
        ("", "no rows"),
    ],
)
def test_a_bad_row_is_named(tmp_path, rows, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, f"task,best_bytes\n{rows}")


def test_a_table_needs_its_header(tmp_path):
    with pytest.raises(UsageError, match="'task' and 'best_bytes'"):
        read(tmp_path, "1,50")
