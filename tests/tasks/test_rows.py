import gzip
import json

import pytest

from sparring.errors import UsageError
from sparring.tasks import rows
from sparring.tasks.rows import Row, parse_rows, read_rows

OBJECTS = [{"a": "é ] \u2028 ["}, {"a": [1, 2]}]
LINES = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in OBJECTS)
SAVED = {
    "clean": (LINES.encode(), [1, 2]),
    "no final newline": (LINES.strip().encode(), [1, 2]),
    "bom and crlf": (LINES.replace("\n", "\r\n").encode("utf-8-sig"), [1, 2]),
    "blank lines": (("\n" + LINES.replace("\n", "\n \n")).encode(), [2, 4]),
    "array": (json.dumps(OBJECTS).encode(), [1, 1]),
    "indented array": (json.dumps(OBJECTS, indent=2).encode("utf-8-sig"), [2, 5]),
    "gzip": (gzip.compress(LINES.encode()), [1, 2]),
}


@pytest.mark.parametrize(("data", "lines"), SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_rows_with_their_lines(data, lines):
    assert parse_rows(data, "f") == [Row("f", line, value) for line, value in zip(lines, OBJECTS, strict=True)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "f: the file has no rows"),
        (b" [ ]\n", "f: the file has no rows"),
        (b'{}\n{"a": 1\n{}', "f, line 2: this row is not valid JSON"),
        (b"[\n{},\n{}", "f, line 3: the array has no closing"),
        (b"[{}]\n{}", "f, line 1: this row is not valid JSON"),
        (b"{}\n\n7", "f, line 3: a row must be a JSON object, not 7"),
        (b'{}\n{"a": "\xe9"}', "f, line 2: this is not UTF-8"),
        (LINES.encode("utf-16"), "f, line 1: this is not UTF-8"),
        (gzip.compress(LINES.encode())[:-9], "f: the gzip data is damaged"),
        pytest.param(b'{"a":' * 100_000, "f, line 1: this row is not valid JSON", id="deep nesting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_names_file_line_and_cause(data, message):
    with pytest.raises(UsageError, match=message):
        parse_rows(data, "f")


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(UsageError, match="gone: No such file"):
        read_rows(tmp_path / "gone")
    with pytest.raises(UsageError, match="Is a directory"):
        read_rows(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(rows, "MAX_BYTES", 2**20)
    (tmp_path / "big").write_bytes(pack(b"{}" + b" " * 2**20))
    with pytest.raises(UsageError, match="big: larger than the limit of 1 MiB"):
        read_rows(tmp_path / "big")


@pytest.mark.parametrize("written", [11, 11.0, "11", " 011", "Mbpp/11", "MBPP/11"])
def test_spellings_of_an_id_agree(written):
    assert Row("f", 1, {"task_id": written}).task_id() == "11"


@pytest.mark.parametrize("name", ["0", "HumanEval/11", "007-agent"])
def test_other_ids_are_kept(name):
    assert Row("f", 1, {"task_id": name}).task_id() == name
