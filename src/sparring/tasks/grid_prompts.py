"""A grid task's examples as text for a model."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from operator import sub

from sparring.judge.pairs import Pairs, grid_shape
from sparring.tasks.grid_task import GridTask


def fitting_examples(task: GridTask, characters: int) -> list[int]:
    """As many whole examples as fit, the smallest first."""
    sizes = {index: len(task.pairs.inputs[index]) + len(task.pairs.outputs[index]) for index in range(task.examples)}
    ordered = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(sizes[index] for index in ordered)
    return [index for index, total in zip(ordered, totals, strict=True) if total <= characters]


def examples_text(pairs: Pairs) -> str:
    return "\n".join(f"in\n{given}\nout\n{wanted}" for given, wanted in zip(pairs.inputs, pairs.outputs, strict=True))


def summary(pairs: Pairs) -> str:
    """How size and colours change in all of the pairs. A small model cannot count rows and columns."""
    (heights, widths), (new_heights, new_widths) = (
        zip(*map(grid_shape, grids), strict=True) for grids in (pairs.inputs, pairs.outputs)
    )
    facts = [f"height {_change(new_heights, heights, widths)}", f"width {_change(new_widths, widths, heights)}"]
    colours = [(Counter(given), Counter(wanted)) for given, wanted in zip(pairs.inputs, pairs.outputs, strict=True)]
    if (heights, widths) == (new_heights, new_widths) and any(before != after for before, after in colours):
        gone = set.intersection(*(before.keys() - after.keys() for before, after in colours))
        more = set.intersection(*(set(after - before) for before, after in colours))
        kept = {
            colour for colour in "0123456789" if all(0 < before[colour] == after[colour] for before, after in colours)
        }
        found = {"gone": gone, "more": more, "kept": kept}
        facts += [f"{word} {''.join(sorted(digits))}" for word, digits in found.items() if digits]
    return ", ".join(facts)


def _change(after: Sequence[int], before: Sequence[int], across: Sequence[int]) -> str:
    """What the sizes `after` are to those `before`, or to the input's other side."""
    if after == before:
        return "same"
    if after == across:
        return "swapped"
    if len(set(after)) == 1:
        return f"always {after[0]}"
    if len(ratios := set(map(Fraction, after, before))) == 1:
        return f"times {ratios.pop()}"
    if len(gains := set(map(sub, after, before))) == 1:
        return f"{'plus' if (gain := gains.pop()) > 0 else 'minus'} {abs(gain)}"
    return "varies"
