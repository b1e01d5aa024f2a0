import json
import zipfile

import pytest

from sparring.errors import UsageError
from sparring.tasks.submission import read_solutions, write_submission
from sparring.workflows.shrinking import show_savings, shrink_solutions

LONG = b"def p(grid):\n    return list(reversed(grid))\n"
SHORT = b"p=lambda a:a[::-1]"
WRONG = b"def p(grid):\n    return grid\n"


@pytest.fixture
def tasks(tmp_path):
    """Three tasks that flip a grid, and a broken fourth."""
    folder = tmp_path / "tasks"
    folder.mkdir()
    pair = {"input": [[1, 2], [3, 4]], "output": [[3, 4], [1, 2]]}
    for number in (1, 2, 3):
        (folder / f"task00{number}.json").write_text(json.dumps({"train": [pair], "test": [pair]}))
    (folder / "task004.json").write_text("{")
    return str(folder)


def test_right_programs_shrink_and_all_others_are_carried_over_and_reported(tasks, tmp_path, capsys):
    given = {"task001": LONG, "task002": WRONG, "task004": LONG, "task009": LONG}
    write_submission(tmp_path / "in.zip", given)
    rows = shrink_solutions(tmp_path / "in.zip", tasks, tmp_path / "new" / "out.zip")
    show_savings(rows)
    assert read_solutions(tmp_path / "new" / "out.zip") == given | {"task001": SHORT}
    assert [row["status"] for row in rows] == ["passed", "wrong answer", "no task", "no task"]
    assert (rows[0]["bytes_before"], rows[0]["bytes"], rows[0]["score"]) == (len(LONG), 18, 2482)
    printed = capsys.readouterr()
    assert "1 of 4 right" in printed.out
    assert "task004.json" in printed.err and "3 (task002, task004, task009)" in printed.err


def test_an_existing_submission_only_improves(tasks, tmp_path):
    other = b"p=lambda z:z[::-1]"
    write_submission(tmp_path / "in.zip", {"task001": LONG, "task002": WRONG, "task003": LONG})
    write_submission(tmp_path / "out.zip", {"task001": other, "task002": LONG, "task003": b"p=0", "task007": WRONG})
    rows = shrink_solutions(tmp_path / "in.zip", tasks, tmp_path / "out.zip")
    expected = {"task001": other, "task002": LONG, "task003": SHORT, "task007": WRONG}
    assert read_solutions(tmp_path / "out.zip") == expected
    assert all(row["passed"] for row in rows)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("in.zip", "holds the originals"),
        ("notes.zip", "more than solutions"),
        ("tasks/task001.json", "not a readable zip"),
        ("tasks", "not a readable zip"),
        ("in.zip/out.zip", "cannot be written"),
    ],
)
def test_an_output_that_would_lose_something_is_refused(tasks, tmp_path, out, message):
    write_submission(tmp_path / "in.zip", {"task001": LONG})
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("task001.py", LONG)
        archive.writestr("notes.txt", "mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(UsageError, match=message):
        shrink_solutions(tmp_path / "in.zip", tasks, tmp_path / out)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
