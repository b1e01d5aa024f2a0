"""The built-in tasks are distinct, solved by their references and not solved by trivial functions."""

import ast
import json
from importlib import resources

import pytest

from sparring.judge.python import Judge, Submission
from sparring.sandbox import Sandbox, SandboxSettings
from sparring.tasks.python import load_python_tasks


@pytest.fixture(scope="module")
def asserts():
    """Each task's asserts as written in the file, by task id."""
    lines = (resources.files("sparring.tasks") / "starter.jsonl").read_text(encoding="utf-8").splitlines()
    return {row["task_id"]: row["test_list"] for row in map(json.loads, lines)}


@pytest.fixture(scope="module")
def splits():
    return load_python_tasks("starter", seed=0)


@pytest.fixture(scope="module")
def tasks(splits):
    return [*splits.train, *splits.validation, *splits.test]


@pytest.fixture(scope="module")
def solved_by(tasks):
    """Returns the ids of the tasks that pass when `solution(task)` is submitted for each."""
    with Sandbox(SandboxSettings()) as sandbox:
        judge = Judge(sandbox)

        def solved(solution):
            verdicts = judge.check([Submission(solution(task), task.tests) for task in tasks])
            return {task.id for task, verdict in zip(tasks, verdicts, strict=True) if verdict.passed}

        yield solved


def name_of(task):
    return task.signature.partition("(")[0]


def returning(task, expression):
    return f"def {name_of(task)}(*args):\n    return {expression}"


def test_there_are_at_least_200_distinct_tasks(tasks):
    assert len(tasks) >= 200
    assert len({task.description.lower() for task in tasks}) == len(tasks)
    assert len({name_of(task) for task in tasks}) == len(tasks)


def test_loading_keeps_every_task(tasks, asserts):
    assert {task.id for task in tasks} == set(asserts)


def test_no_split_is_empty(splits):
    assert splits.train
    assert splits.validation
    assert splits.test


def test_every_task_has_at_least_five_different_tests(asserts):
    assert [task_id for task_id, tests in asserts.items() if len(set(tests)) < 5] == []


def test_every_reference_passes(tasks, solved_by):
    assert solved_by(lambda task: task.reference) == {task.id for task in tasks}


def test_returning_the_first_argument_never_passes(solved_by):
    assert solved_by(lambda task: returning(task, "args[0]")) == set()


def test_returning_the_first_expected_value_never_passes(asserts, solved_by):
    def constant(task):
        comparison = ast.parse(asserts[task.id][0]).body[0].test
        return returning(task, ast.unparse(comparison.comparators[0]))

    assert solved_by(constant) == set()
