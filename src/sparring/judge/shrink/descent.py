"""Apply rewrites one at a time for as long as they shorten a program and it stays right."""

import ast
from collections.abc import Callable, Iterator, Sequence

from sparring.judge.shrink.names import rename
from sparring.judge.shrink.portability import hazards
from sparring.judge.shrink.printing import load, render, tighten
from sparring.judge.shrink.rewrites import Rule
from sparring.judge.shrink.trials import Trials
from sparring.sandbox import Plan
from sparring.sequences import shared_length

MAX_REWRITTEN_BYTES = 8000
"""Above this a program is only minified, renamed and packed, since each proposal prints all of it."""
PRINTED_BYTES = 1_500_000
"""The work allowed at effort 1. It is counted in bytes and not in seconds, so that results are repeatable."""


class Descent:
    def __init__(self, trials: Trials, effort: int) -> None:
        self._trials = trials
        self._budget = PRINTED_BYTES * effort
        self._refuted: set[tuple[str, str]] = set()
        self._steps: list[str] = []

    def run(self, text: str, rounds: Sequence[Sequence[Rule]]) -> Plan[str]:
        """A round ends with one judging on all pairs. If that fails, the next resumes before the faulty step."""
        self._steps = [text]
        while rounds:
            rules, *rounds = rounds
            yield from self._descend(rules)
            source = self._steps[-1].encode()
            if (yield from self._is_right(source)):
                break
            if rounds and (yield from self._trials.learn(source)):
                yield from self._rewind(self._trials.looks_right)
            else:  # it takes all pairs to find the fault, which is too dear to do in every round
                yield from self._rewind(self._is_right)
                rounds = rounds[-1:]
        return self._steps[-1]

    def _is_right(self, source: bytes) -> Plan[bool]:
        return (yield from self._trials.judge(source)).passed

    def _rewind(self, holds: Callable[[bytes], Plan[bool]]) -> Plan[None]:
        """Bisect for a step that holds while the next does not."""
        good, bad = 0, len(self._steps) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if (yield from holds(self._steps[middle].encode())) else (good, middle)
        self._refuted.add(_change(self._steps[good], self._steps[bad]))
        del self._steps[good + 1 :]

    def _descend(self, rules: Sequence[Rule]) -> Plan[None]:
        yield from self._step(render(load(self._steps[-1])))
        yield from self._step(rename(self._steps[-1]))  # first, so that long names do not distort what a rewrite saves
        count = 0
        while count < len(self._steps) and len(self._steps[-1]) <= MAX_REWRITTEN_BYTES:
            count = len(self._steps)
            yield from self._sweep(load(self._steps[-1]), rules)
        yield from self._step(rename(self._steps[-1]))
        if len(self._steps[-1]) <= MAX_REWRITTEN_BYTES:
            yield from self._step(tighten(self._steps[-1]))

    def _sweep(self, tree: ast.Module, rules: Sequence[Rule]) -> Plan[None]:
        current = render(tree)
        for parent, field in _slots(tree):
            at = len(_children(parent, field))
            while (at := at - 1) >= 0 and self._budget > 0:  # backwards, so that an edit moves nothing still to come
                old, nodes = getattr(parent, field), _children(parent, field)
                for new in (new for rule in rules for new in rule(nodes, at) if self._budget > 0):
                    setattr(parent, field, new if isinstance(old, list) else new[0])
                    text = render(tree)
                    self._budget -= len(text)
                    if _cost(text) < _cost(current) and (yield from self._step(text)):
                        current, at = text, min(at + 1, len(new))
                        break
                    setattr(parent, field, old)

    def _step(self, text: str) -> Plan[bool]:
        if text != self._steps[-1] and (change := _change(self._steps[-1], text)) not in self._refuted:
            if hazards(text) <= hazards(self._steps[-1]) and (yield from self._trials.looks_right(text.encode())):
                self._steps.append(text)
            else:
                self._refuted.add(change)
        return text == self._steps[-1]


def _slots(node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """Children before parents. An f-string is printed as it was written, so nothing inside it can change."""
    for field in node._fields if not isinstance(node, ast.JoinedStr) else ():
        for child in _children(node, field):
            if isinstance(child, ast.AST):
                yield from _slots(child)
        yield node, field


def _children(node: ast.AST, field: str) -> list[object]:
    value = getattr(node, field, None)
    return value if isinstance(value, list) else [value] if isinstance(value, ast.expr | ast.arguments) else []


def _cost(text: str) -> tuple[int, int]:
    """Ties go to the form that can shrink further: `a=x;b=y` over `a,b=x,y`, and a tuple over a list."""
    return len(text.encode()), text.count(",") + text.count("[")


def _change(old: str, new: str) -> tuple[str, str]:
    """The part that differs with a little context, which identifies an edit while others go on elsewhere."""
    start = max(0, shared_length(old, new) - 6)
    end = max(0, shared_length(old[start:][::-1], new[start:][::-1]) - 6)
    return old[start : len(old) - end], new[start : len(new) - end]
