"""The built-in set of easy grid tasks, for the demo and as the first rung of a curriculum.

Examples are tiny, because every digit costs a token; the other pairs are larger, so only a general program passes.
All chance comes from SHAKE-128, which no version of Python can change.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from hashlib import shake_128
from itertools import batched, chain, islice
from types import MappingProxyType

from sparring.judge.pairs import Pairs
from sparring.tasks.grid_task import GridTask
from sparring.tasks.starter_rules import Rule, rules

TASKS = 980
HIDDEN_PAIRS = 30
EXAMPLE_SHAPES = ((2, 2), (2, 3), (3, 2))
"""Every task shows all three: on two rows, keeping the first looks the same as dropping the last."""
HIDDEN_SHAPES = tuple((h, w) for h in range(2, 7) for w in range(2, 7) if (h, w) not in EXAMPLE_SHAPES)

_rules = cache(rules)


@cache
def starter_tasks() -> Mapping[str, GridTask]:
    return MappingProxyType({task.id: task for task in map(_task, range(TASKS))})


def _task(number: int) -> GridTask:
    task_id = f"starter{number + 1:03}"
    choices = _rules(*_shuffled(range(1, 10), task_id)[:2])
    rule = choices[number % len(choices)]
    return GridTask(task_id, partial(_pairs, task_id, rule), len(EXAMPLE_SHAPES), rule.references(), rule.family)


def _pairs(task_id: str, rule: Rule) -> Pairs:
    # No two cells of an example are alike, so each can be traced. The first two examples share out the ten colours,
    # so no recolouring can hide in one that is never shown.
    dealt = _shuffled(range(10), f"{task_id} first") + _shuffled(range(10), f"{task_id} second")[:6]
    shapes = [*EXAMPLE_SHAPES, *(_shuffled(HIDDEN_SHAPES, f"{task_id} shapes") * 2)[:HIDDEN_PAIRS]]
    noise = _noise(f"{task_id} cells", sum(height * width for height, width in shapes))
    digits = chain(dealt, (byte % 10 for byte in noise))
    grids = []
    for (height, width), place in zip(shapes, _noise(f"{task_id} places", len(shapes)), strict=True):
        cells = list(islice(digits, height * width))
        if rule.colour is not None and rule.colour not in cells:
            cells[place % len(cells)] = rule.colour
        grids.append(list(map(list, batched(cells, width))))
    return Pairs.of([(grid, rule.apply(grid)) for grid in grids])


def _shuffled[T](items: Sequence[T], key: str) -> list[T]:
    noise = _noise(key, len(items))
    return [items[i] for i in sorted(range(len(items)), key=noise.__getitem__)]


def _noise(key: str, count: int) -> bytes:
    return shake_128(key.encode()).digest(count)
