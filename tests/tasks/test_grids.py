"""Reading grid tasks from files, folders and zips."""

import json
import os
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

from sparring.errors import UsageError
from sparring.tasks import grids as module
from sparring.tasks.arc import parse_task
from sparring.tasks.best_known import read_best_known
from sparring.tasks.grid_task import GridStatistics
from sparring.tasks.grids import grid_text, load_grid_tasks, parse_grid, read_grid_tasks

SECTIONS = ("train", "test", "arc-gen")
TASK = {
    "train": [{"input": [[1, 2]], "output": [[2], [1]]}, {"input": [[0, 0, 5]], "output": [[5], [0], [0]]}],
    "test": [{"input": [[7]], "output": [[7]]}],
    "arc-gen": [{"input": [[1, 1], [2, 2]], "output": [[1, 2], [1, 2]]}],
}
TEXT = json.dumps(TASK)

seeded = settings(derandomize=True, database=None, deadline=None)
grids = st.integers(1, 4).flatmap(
    lambda width: st.lists(st.lists(st.integers(0, 9), min_size=width, max_size=width), min_size=1, max_size=4)
)
pair_lists = st.lists(st.fixed_dictionaries({"input": grids, "output": grids}), min_size=1, max_size=2)
tasks = st.fixed_dictionaries({"train": pair_lists, "test": pair_lists}, optional={"arc-gen": pair_lists | st.just([])})


def in_order(task):
    return [(pair["input"], pair["output"]) for name in SECTIONS for pair in task.get(name, [])]


def all_grids(pairs):
    return [pairs.grids(i) for i in range(len(pairs))]


def is_grid(rows):
    return (
        isinstance(rows, list)
        and all(isinstance(row, list) and row and all(repr(x) in list("0123456789") for x in row) for row in rows)
        and len({len(row) for row in rows}) == 1
    )


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return str(path)


@seeded
@given(grids)
def test_a_grid_survives_its_text(grid):
    assert parse_grid(grid_text(grid)) == grid


def test_a_grid_is_a_digit_a_cell_and_a_row_a_line():
    assert grid_text([[0, 1, 2], [9, 0, 0]]) == "012\n900"


@seeded
@given(tasks, st.sampled_from([{}, {"indent": 2}, {"sort_keys": True}, {"separators": ",:"}]), st.booleans())
def test_every_pair_is_read_in_contest_order_however_it_is_saved(task, layout, windows):
    text = json.dumps(dict(reversed(task.items())), **layout)
    pairs, examples = parse_task(("\ufeff" + text.replace("\n", "\r\n") if windows else text).encode(), "t.json")
    assert (all_grids(pairs), examples) == (in_order(task), len(task["train"]))


@settings(seeded, max_examples=600)
@given(st.integers(0, len(TEXT) - 1), st.integers(0, 3), st.text('07,[]{} "-.\n', max_size=2))
def test_a_damaged_file_is_read_as_json_reads_it_or_refused_whole(start, length, insert):
    text = TEXT[:start] + insert + TEXT[start + length :]
    try:
        task = json.loads(text)
        expected = in_order(task)
        valid = task["train"] and task["test"] and all(is_grid(grid) for pair in expected for grid in pair)
    except (ValueError, KeyError, TypeError):
        valid = False
    try:
        pairs, _ = parse_task(text.encode(), "t.json")
    except UsageError as error:
        assert not valid or "rename" in str(error)
    else:
        assert valid and all_grids(pairs) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[:-9], "not valid JSON"),
        ("[" * 10**5, "not valid JSON"),
        ("[]", "must be a JSON object"),
        (json.dumps({"train": TASK["train"]}), "'test' is missing"),
        (json.dumps(TASK | {"train": []}), "'train' is missing or has no pairs"),
        (json.dumps(TASK | {"test": [{"input": [[1]]}]}), "test pair 1 has no 'output'"),
        (TEXT.replace("[2, 2]", "[2]"), "arc-gen pair 1, input: row 2 has 1 cells, but row 1 has 2"),
        (TEXT.replace("[[7]]", "[[10]]"), "test pair 1, input: row 1 holds 10"),
        (TEXT.replace("[[7]]", "[[true]]"), "holds true"),
        (TEXT.replace("[[7]]", "[[]]"), "none empty"),
        (TEXT.replace("[[7]]", str([[7] * 257])), "1x257 is above the limit"),
        (TEXT.replace("arc-gen", "arc_gen"), "rename 'arc_gen' to 'arc-gen'"),
        (TEXT.replace("arc-gen", "test"), "'test' stands twice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_named_with_its_cause_only_when_touched(tmp_path, text, cause):
    (tmp_path / "task001.json").write_text(text)
    (tmp_path / "task002.json").write_text(TEXT)
    tasks = read_grid_tasks(str(tmp_path))
    assert list(tasks) == ["task001", "task002"] and "task001" in tasks
    assert all_grids(tasks["task002"].pairs) == in_order(TASK)
    with pytest.raises(UsageError, match=rf"task001\.json: .*{cause}"):
        tasks["task001"]


def test_a_zip_may_have_a_top_folder_and_litter(tmp_path):
    files = {"meta.json": "{}", "a/task001.json": TEXT, "__MACOSX/a/._task001.json": "x", "a/._task002.json": "x"}
    tasks = read_grid_tasks(write_zip(tmp_path / "tasks.zip", files | {"a/README.md": ""}))
    assert [(task.id, task.examples) for task in tasks.values()] == [("task001", 2)]


def test_a_plain_arc_file_is_known_by_its_name(tmp_path):
    path = tmp_path / "0a1b2c3d.json"
    path.write_text(json.dumps({"train": TASK["train"], "test": TASK["test"], "name": "0a1b2c3d"}))
    for source in (path, tmp_path):
        assert {i: len(task.pairs) for i, task in read_grid_tasks(str(source)).items()} == {"0a1b2c3d": 3}


def test_a_source_without_tasks_is_explained(tmp_path):
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    for source, cause in [
        (tmp_path / "absent", "no such file"),
        (tmp_path, "holds no .json files"),
        (tmp_path / "cut.zip", "readable zip"),
        (write_zip(tmp_path / "two.zip", {"a/task001.json": TEXT, "b/task001.json": TEXT}), "the same task"),
        (write_zip(tmp_path / "bz.zip", {"task001.json": TEXT}, zipfile.ZIP_BZIP2), "Deflate"),
    ]:
        with pytest.raises(UsageError, match=cause):
            read_grid_tasks(str(source))


def test_sizes_are_checked_before_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(UsageError, match=r"task001\.json: larger than the limit of 1 MiB"):
        read_grid_tasks(write_zip(tmp_path / "a.zip", {"task001.json": TEXT + " " * 2**20}))["task001"]
    with pytest.raises(UsageError, match="larger than the limit of 32 MiB"):
        read_grid_tasks(write_zip(tmp_path / "b.zip", {f"{i}.json": " " * 2**20 for i in range(33)}))


def test_a_corrupt_zip_entry_is_one_broken_task(tmp_path):
    path = Path(write_zip(tmp_path / "a.zip", {"task001.json": TEXT, "task002.json": TEXT}, zipfile.ZIP_STORED))
    path.write_bytes(path.read_bytes().replace(b"[[7]]", b"[[8]]", 1))
    tasks = read_grid_tasks(str(path))
    with pytest.raises(UsageError, match=r"task001\.json: cannot be unpacked"):
        tasks["task001"]
    assert len(tasks["task002"].pairs) == 4


def test_splits_share_no_task_and_count_broken_files(tmp_path):
    files = {f"task{i:03}.json": TEXT for i in range(1, 21)} | {"task021.json": "{"}
    source = write_zip(tmp_path / "a.zip", files)
    splits = load_grid_tasks(source, 0)
    ids = [[task.id for task in split] for split in (splits.train, splits.validation, splits.test)]
    assert [*map(len, ids)] == [16, 2, 2] and len(set().union(*ids)) == 20
    assert "task021.json: not valid JSON" in splits.notes[0] and splits.notes[1].endswith("1 of 21")

    pretty = write_zip(tmp_path / "b.zip", dict.fromkeys(list(files)[:20], json.dumps(TASK, indent=1)))
    changed = write_zip(tmp_path / "c.zip", files | {"task001.json": TEXT.replace("7", "8")})
    assert load_grid_tasks(pretty, 0).sha256 == splits.sha256
    assert splits.sha256 not in (load_grid_tasks(changed, 0).sha256, load_grid_tasks(source, 1).sha256)


def test_statistics_and_difficulty_of_a_worked_example(tmp_path):
    task = read_grid_tasks(write_zip(tmp_path / "a.zip", {"task001.json": TEXT}))["task001"]
    assert task.statistics == GridStatistics(4, 2, 3, 3, mean_cells=2.5, colours=5, same_shape=False)
    assert task.difficulty == pytest.approx(0.1238, abs=1e-4)  # log(2.5**2 * 2) / log(900**3)


@pytest.fixture(scope="module")
def contest():
    if "SPARRING_TEST_DATA" not in os.environ:
        pytest.skip("SPARRING_TEST_DATA is not set")
    folder = Path(os.environ["SPARRING_TEST_DATA"], "golf")
    return folder, read_grid_tasks(str(folder / "google-code-golf-2025.zip"))


def test_the_contest_is_read_whole(contest):
    folder, tasks = contest
    assert (len(tasks), sum(len(task.pairs) for task in tasks.values())) == (400, 101_718)
    assert sum(task.examples for task in tasks.values()) == 1302
    with zipfile.ZipFile(folder / "google-code-golf-2025.zip") as archive:
        for task_id in ("task001", "task021", "task366"):
            assert all_grids(tasks[task_id].pairs) == in_order(json.loads(archive.read(f"{task_id}.json")))


def test_difficulty_follows_the_best_known_lengths_and_is_above_the_starter_set(contest):
    folder, tasks = contest
    best = read_best_known(folder / "best_known.csv")
    levels = [task.difficulty for task in tasks.values()]
    assert spearmanr(levels, [best[task_id] for task_id in tasks]).statistic > 0.6
    assert max(task.difficulty for task in read_grid_tasks("starter").values()) < min(levels) < max(levels) <= 1
