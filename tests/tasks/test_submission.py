"""Reading and writing solutions."""

import os
import zipfile

import pytest

from sparring.errors import UsageError
from sparring.tasks.submission import MAX_SOLUTION_BYTES, read_solutions, write_submission

SOLUTIONS = {"task002": b"#coding:L1\r\n'\xe9\0'\r", "task001": b"\xef\xbb\xbfp=0\n", "0a1b2c3d": b""}


def test_a_submission_keeps_exact_bytes_at_its_top_level(tmp_path):
    write_submission(tmp_path / "new" / "a.zip", SOLUTIONS)
    with zipfile.ZipFile(tmp_path / "new" / "a.zip") as archive:
        assert archive.namelist() == ["0a1b2c3d.py", "task001.py", "task002.py"]
        archive.extractall(tmp_path / "folder")
    assert read_solutions(tmp_path / "new" / "a.zip") == read_solutions(tmp_path / "folder") == SOLUTIONS


def test_a_submission_depends_on_neither_order_nor_time(tmp_path, monkeypatch):
    write_submission(tmp_path / "a.zip", SOLUTIONS)
    monkeypatch.setattr("time.time", lambda: 2e9)
    write_submission(tmp_path / "b.zip", dict(reversed(SOLUTIONS.items())))
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()


def test_a_failed_write_leaves_the_old_submission(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write_submission(tmp_path / "a.zip", SOLUTIONS)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="No space"):
        write_submission(tmp_path / "a.zip", {"task003": b""})
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]
    assert read_solutions(tmp_path / "a.zip") == SOLUTIONS


def test_stray_files_are_left_out_and_mentioned(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("task001.py", "task2.py", "mine.py", "notes.txt", "old/task001.py", "._task003.py"):
            archive.writestr(f"top/{name}", name)
        archive.writestr("__MACOSX/task004.py", "")
    notes = []
    assert read_solutions(tmp_path / "a.zip", {"mine"}, notes.append) == {"mine": b"mine.py", "task001": b"task001.py"}
    assert len(notes) == 1 and "1 (task2.py)" in notes[0]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([("task001.py", 1), ("task001.py", 2)], "the same task"),
        ([("task001.py", MAX_SOLUTION_BYTES + 1)], "larger than the limit"),
        ([("solution.py", 1)], "holds no solutions"),
    ],
)
def test_a_zip_that_cannot_be_judged_is_refused(tmp_path, files, cause):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, size in files:
            archive.writestr(name, "#" * size)
    with pytest.raises(UsageError, match=cause):
        read_solutions(tmp_path / "a.zip")
