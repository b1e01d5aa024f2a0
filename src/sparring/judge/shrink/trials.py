"""Judging the candidates for one right program at the least cost."""

from collections.abc import Sequence
from dataclasses import replace

from sparring.judge.golf import Entry, GolfVerdict, judge_golf
from sparring.sandbox import Plan

FIRST_PAIRS = 8
SLOWDOWN = 4
"""How many times the original's CPU time a candidate may take, beside an allowance."""


class Trials:
    """Remembers every verdict on all pairs, and which few pairs have shown that they expose mistakes."""

    def __init__(self, entry: Entry, verdict: GolfVerdict) -> None:
        self._all = _bounded(entry, verdict, allowance=2.0)
        self._verdicts = {entry.source: verdict}
        self._few: Entry | None = None
        self._indices: list[int] = []

    @property
    def best(self) -> tuple[bytes, GolfVerdict]:
        """The shortest program that passed on all pairs; at worst, the original."""
        passed = [item for item in self._verdicts.items() if item[1].passed]
        return min(passed or self._verdicts.items(), key=lambda item: len(item[0]))

    def judge(self, source: bytes) -> Plan[GolfVerdict]:
        if source not in self._verdicts:
            self._verdicts[source] = yield from judge_golf(replace(self._all, source=source))
        return self._verdicts[source]

    def looks_right(self, source: bytes) -> Plan[bool]:
        """Whether it passes on the few pairs."""
        if self._few is None:
            yield from self._watch(range(min(FIRST_PAIRS, len(self._all.pairs))))
        return (yield from judge_golf(replace(self._few or self._all, source=source))).passed

    def learn(self, source: bytes) -> Plan[bool]:
        """Add to the few pairs some on which `source` failed. Returns whether they now expose it."""
        wrong = [index for index, right in enumerate(self._verdicts[source].right) if not right]
        yield from self._watch(wrong[:2])
        return not (yield from self.looks_right(source))

    def _watch(self, indices: Sequence[int]) -> Plan[None]:
        chosen = sorted({*self._indices, *indices})
        few = replace(self._all, pairs=self._all.pairs.select(chosen))
        verdict = yield from judge_golf(few)
        if verdict.passed:  # a program that keeps state between calls may need the pairs that were left out
            self._few, self._indices = _bounded(few, verdict, allowance=0.3), chosen


def _bounded(entry: Entry, verdict: GolfVerdict, allowance: float) -> Entry:
    return replace(entry, cpu_seconds=min(entry.cpu_seconds, SLOWDOWN * verdict.cpu_seconds + allowance))
