"""The built-in grid tasks."""

from itertools import permutations

from sparring.judge.golf import Entry, Pairs, judge_golf
from sparring.sandbox import Sandbox, SandboxSettings
from sparring.tasks.grids import load_grid_tasks, read_grid_tasks
from sparring.tasks.starter_rules import rules

TASKS = read_grid_tasks("starter").values()


def test_every_reference_passes_every_pair_of_its_tasks():
    shared = {}  # one run for each distinct program
    for task in TASKS:
        for reference in task.references:
            inputs, outputs = shared.get(reference, ((), ()))
            shared[reference] = inputs + task.pairs.inputs, outputs + task.pairs.outputs
    entries = [Entry(reference.encode(), Pairs(*grids), 10) for reference, grids in shared.items()]
    with Sandbox(SandboxSettings(workers=2)) as sandbox:
        verdicts = list(sandbox.map(judge_golf, entries))
    assert [entry.source for entry, verdict in zip(entries, verdicts, strict=True) if not verdict.passed] == []


def test_no_other_rule_explains_a_tasks_examples():
    every_rule = {rule.golfed: rule for a, b in permutations(range(1, 10), 2) for rule in rules(a, b)}
    for task in TASKS:
        examples = [task.pairs.grids(i) for i in range(task.examples)]
        fitting = [rule for rule in every_rule.values() if all(rule.apply(a) == b for a, b in examples)]
        assert [rule.references() for rule in fitting] == [task.references], task.id


def test_examples_are_tiny_and_the_other_pairs_are_larger():
    for task in TASKS:
        cells = [len(grid.replace("\n", "")) for grid in task.pairs.inputs]
        assert max(cells[:3]) == 6 < min(cells[3:]) and len(set(cells[3:])) > 10
        assert task.pairs.inputs[:3] != task.pairs.outputs[:3]
        assert len(task.references[1]) < len(task.references[0]) < 90


def test_the_set_and_its_splits_never_change():
    splits = load_grid_tasks("starter", 0)
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (784, 98, 98)
    assert len({task.pairs.select(range(3)) for task in TASKS}) == 980
    assert splits.sha256.startswith("a1087df811e901e5")
