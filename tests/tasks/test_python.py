import json
import warnings

import pytest

from sparring.errors import UsageError
from sparring.tasks.python import load_python_tasks, read_python_tasks


def row(i, **changes):
    code, test = f"def add(x):\n    return x + {i}", f"assert add(0) == {i}"
    return {"task_id": i, "text": f"Add {i}.", "code": code, "test_list": [test]} | changes


def ids(splits):
    return [[int(task.id) for task in tasks] for tasks in (splits.train, splits.validation, splits.test)]


@pytest.fixture
def save(tmp_path):
    def save(rows):
        path = tmp_path / "tasks.jsonl"
        path.write_text("".join(json.dumps(value) + "\n" for value in rows))
        return str(path)

    return save


@pytest.mark.parametrize(
    ("code", "signature"),
    [
        ("def add(x, y=2, *rest): return inner(x)\ndef inner(z): return z", "add(x, y=2, *rest)"),
        ("add = lambda x: x", "add(x)"),
        ("def add(old): pass\ndef add(new): return new", "add(new)"),
    ],
)
def test_the_signature_is_that_of_the_function_the_tests_call(save, code, signature):
    assert read_python_tasks(save([row(0, code=code)]))["0"].signature == signature


def test_the_reference_is_normalised_without_warnings(save):
    code = 'def add( x ) : # why\r\n\treturn ("\\d")\r\n'
    with warnings.catch_warnings(record=True, action="always") as caught:
        task = read_python_tasks(save([row(0, code=code)]))["0"]
    assert task.reference == "def add(x):\n    return '\\\\d'"
    assert not caught


def test_own_tasks_numbered_like_mbpp_are_split_by_seed(save):
    path = save(map(row, range(1, 975)))
    splits = load_python_tasks(path, seed=0)
    assert list(map(len, ids(splits))) == [780, 97, 97]


def test_how_rows_are_written_changes_neither_tasks_nor_hash(save):
    clean = load_python_tasks(save(map(row, range(20))), seed=0)
    rows = [
        row(i, task_id=f"Mbpp/{i}", text=None, prompt=f"Add {i}.\r\n", test_imports=None, extra=1)
        for i in reversed(range(20))
    ]
    other = load_python_tasks(save(rows), seed=0)
    assert (other.train, other.validation, other.test) == (clean.train, clean.validation, clean.test)
    assert other.sha256 == clean.sha256


def test_the_hash_follows_content_and_split(save):
    changes = [
        {},
        {"task_id": 5},
        {"text": "Other."},
        {"code": "def add(x): return 0"},
        {"test_list": ["assert add(1) == 1"]},
        {"test_setup_code": "y = 1"},
        {"test_imports": ["import math"]},
        {"split": "test"},
    ]
    hashes = {load_python_tasks(save([row(0, split="train") | change]), seed=0).sha256 for change in changes}
    assert len(hashes) == len(changes)


def test_named_splits_are_followed_whatever_the_seed(save):
    path = save(row(i, split=name) for i, name in enumerate(["train", "val", "Valid", "dev", "validation", "TEST"]))
    assert ids(load_python_tasks(path, seed=0)) == [[0], [1, 2, 3, 4], [5]]
    assert load_python_tasks(path, seed=0) == load_python_tasks(path, seed=1)


def test_missing_validation_tasks_come_from_train(save):
    splits = load_python_tasks(save(row(i, split="train" if i else "test") for i in range(21)), seed=0)
    assert (len(splits.train), len(splits.validation), ids(splits)[2]) == (18, 2, [0])
    assert "took them from train" in splits.notes[0]


def test_train_tasks_that_repeat_a_held_out_description_are_removed_and_noted(save):
    rows = [row(1, split="test"), row(2, split="val"), row(3, split="train")]
    rows += [row(4, split="train", text="add  1"), row(5, split="train", text="Add 2.")]
    splits = load_python_tasks(save(rows), seed=0)
    assert ids(splits) == [[3], [2], [1]]
    assert splits.notes == ("train tasks removed for repeating a test or validation description: 2 (4, 5)",)


@pytest.mark.parametrize("rows", [[row(1)], [row(1), row(2, text="Add 1.")]])
def test_too_few_tasks_to_split_is_an_error(save, rows):
    with pytest.raises(UsageError, match="too few tasks"):
        load_python_tasks(save(rows), seed=0)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"task_id": 2}, r"the field 'text' is missing; the row has \['task_id'\]"),
        (row(2, task_id=True), "'task_id' must be a whole number or a name, not true"),
        (row(2, task_id="Mbpp/1"), "task id 1 is already used on line 1"),
        (row(2, text=" "), "'text' must be a non-empty string"),
        (row(2, text="half a pair \ud83d"), "'text' holds a broken Unicode escape"),
        (row(2, code=7), "'code' must be a non-empty string, not 7"),
        (row(2, code="x = 1\ndef add(:"), "task 2: 'code' is not valid Python: .*line 2"),
        (row(2, code="\0"), "task 2: 'code' is not valid Python"),
        (row(2, code="add = abs"), "task 2: the tests call 'add', but 'code' has no top-level def or lambda"),
        (row(2, test_list=[]), "'test_list' must be a non-empty list of strings"),
        (row(2, test_list="assert add(0) == 2"), "'test_list' must be a non-empty list of strings"),
        (row(2, test_list=["assert add(0) =="]), r"task 2: .*add\(0\) =="),
        (row(2, test_imports=[1]), "'test_imports' must be a list of strings"),
        (row(2, split=None), "this row has no 'split', but others do"),
        (row(2, split="holdout"), "'split' must be train, validation or test, not 'holdout'"),
    ],
)
def test_a_bad_row_names_file_line_and_cause(save, bad, cause):
    with pytest.raises(UsageError, match=rf"tasks\.jsonl, line 2: {cause}"):
        load_python_tasks(save([row(1, split="train"), bad]), seed=0)


def test_an_unknown_source_lists_the_built_in_sets():
    with pytest.raises(UsageError, match=r"mbp: no such file.*starter, mbpp, mbpp-sanitized"):
        load_python_tasks("mbp", seed=0)
