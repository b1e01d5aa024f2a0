"""Python tasks: a description, a reference solution and its tests. Loading parses code and never runs it."""

import ast
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from sparring.errors import UsageError, listing, require
from sparring.judge.suite import Suite, parse_suite
from sparring.judge.syntax import parse, top_level_functions
from sparring.paths import home_expanded
from sparring.tasks import mbpp
from sparring.tasks.rows import Row, by_id, parse_rows, posted_row, read_rows
from sparring.tasks.splits import SplitName, Splits, build_splits, fingerprint, named_splits, split_by_seed


@dataclass(frozen=True)
class PythonTask:
    id: str
    description: str
    signature: str  # such as "gcd(a, b)"
    reference: str  # without comments, in uniform layout, so that token counts compare
    tests: Suite


def load_python_tasks(source: str, seed: int) -> Splits[PythonTask]:
    """Loads `starter`, `mbpp`, `mbpp-sanitized` or a file. `seed` splits only tasks that have no split of their own."""
    rows = by_id(_read(source))
    tasks = {i: _task(row) for i, row in rows.items()}
    notes = []
    assignment = named_splits(rows)
    if assignment is None and (assignment := _mbpp_splits(rows, source)) is not None:
        notes.append(f"{source} holds MBPP tasks: using the official splits")
    seeded = assignment is None
    if assignment is None:
        assignment = split_by_seed(tasks, seed)
        notes.append(f"{source} names no splits: split at random with seed {seed}")

    train = [i for i, name in assignment.items() if name == "train"]
    if len(train) > 1 and "validation" not in assignment.values():
        assignment |= split_by_seed(train, seed, with_test=False)
        notes.append(f"{source} has no validation tasks: took them from train with seed {seed}")
    if repeats := _repeats(tasks, assignment):
        assignment = {i: name for i, name in assignment.items() if i not in repeats}
        notes.append(
            f"train tasks removed for repeating a test or validation description: {listing(sorted(repeats), 10)}"
        )
    require(
        not seeded or {"train", "validation"} <= set(assignment.values()),
        f"{source}: too few tasks with different descriptions for a train and a validation split; "
        "add tasks, or give every row a 'split'",
    )
    return build_splits(
        tasks, assignment, lambda i: [tasks[i].description, tasks[i].reference, *_tests(rows[i])], notes
    )


def read_python_tasks(source: str) -> dict[str, PythonTask]:
    """Every task by id, unsplit and with none removed."""
    return {i: _task(row) for i, row in by_id(_read(source)).items()}


def posted_python_task(name: str, data: bytes, needs_reference: bool) -> PythonTask:
    row = posted_row(name, data)
    if needs_reference or row.text("code", optional=True):
        return _task(row)
    return PythonTask(row.task_id(), _description(row), "", "", _suite(row, "", *_tests(row)))


def read_suites(source: str, wanted: Collection[str]) -> dict[str, Suite]:
    """The tests of the wanted tasks that `source` has. For judging, a task needs no description and no reference."""
    rows = by_id(_read(source))
    parts = {i: (row.text("code", optional=True), *_tests(row)) for i, row in rows.items()}
    return {i: _suite(rows[i], *parts[i]) for i in rows if i in wanted}


def _suite(row: Row, reference: str, asserts: Sequence[str], setup: str, imports: Sequence[str]) -> Suite:
    try:
        return parse_suite(asserts, reference=reference, setup=setup, imports=imports)
    except UsageError as error:
        raise row.error(f"task {row.task_id()}: {error}") from None


def _read(source: str) -> list[Row]:
    if source == "starter":
        return parse_rows((resources.files("sparring.tasks") / "starter.jsonl").read_bytes(), source)
    if source in mbpp.EDITIONS:
        return mbpp.fetch(mbpp.EDITIONS[source], _check_download)
    path = home_expanded(source)
    require(os.path.lexists(path), f"{source}: no such file, nor a built-in set (starter, {', '.join(mbpp.EDITIONS)})")
    return read_rows(path)


def _check_download(rows: Sequence[Row]) -> None:
    require(_mbpp_splits(by_id(rows), rows[0].file), "the tasks are not MBPP's")
    for row in rows:
        _task(row)


def _mbpp_splits(rows: Mapping[str, Row], file: str) -> dict[str, SplitName] | None:
    return mbpp.official_splits({i: [_description(row), *row.texts("test_list")] for i, row in rows.items()}, file)


def _task(row: Row) -> PythonTask:
    task_id = row.task_id()
    description = _description(row)
    code = row.text("code")
    tests = _tests(row)
    try:
        module = parse(code)
        reference = ast.unparse(module)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise row.error(f"task {task_id}: 'code' is not valid Python: {error}") from None
    suite = _suite(row, reference, *tests)
    try:
        return PythonTask(task_id, description, _signature(module, suite.entry), reference, suite)
    except UsageError as error:
        raise row.error(f"task {task_id}: {error}") from None


def _description(row: Row) -> str:
    uses_prompt = row.fields.get("text") is None and "prompt" in row.fields
    return row.text("prompt" if uses_prompt else "text").strip()


def _tests(row: Row) -> tuple[tuple[str, ...], str, tuple[str, ...]]:
    return row.texts("test_list"), row.text("test_setup_code", optional=True), row.texts("test_imports", optional=True)


def _signature(module: ast.Module, entry: str) -> str:
    function = top_level_functions(module).get(entry)
    if not function:
        raise UsageError(f"the tests call '{entry}', but 'code' has no top-level def or lambda of that name")
    return f"{entry}({ast.unparse(function.args)})"


def _repeats(tasks: Mapping[str, PythonTask], assignment: Mapping[str, SplitName]) -> set[str]:
    """Train tasks that would leak a held-out description."""
    marks = {i: fingerprint(tasks[i].description) for i in assignment}
    held_out = {marks[i] for i, name in assignment.items() if name != "train"}
    return {i for i, name in assignment.items() if name == "train" and marks[i] in held_out}
