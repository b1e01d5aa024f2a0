"""Shrinking as a whole, with the real judge."""

import zlib
from dataclasses import replace

import pytest

from sparring.judge.golf import CONTEST, Entry, Pairs, judge_golf
from sparring.judge.shrink import shrink, trials
from sparring.judge.shrink.names import Template
from sparring.judge.shrink.packing import pack, unpack
from sparring.judge.shrink.printing import minified
from sparring.sandbox import Sandbox

GRIDS = [[[(3 * n + 5 * y + x * x) % 9 for x in range(4)] for y in range(3)] for n in range(20)]


def pairs_of(function, grids=GRIDS):
    return Pairs.of([(grid, function(grid)) for grid in grids])


MIRROR = pairs_of(lambda grid: [row[::-1] for row in grid])
READABLE = '''\
"""Mirror a grid."""
import math
from typing import List

def mirrored(row: List[int]) -> List[int]:
    return list(reversed(row))

def p(grid: List[List[int]]) -> List[List[int]]:
    if not grid:
        return []
    result = []
    for row in grid:
        result.append(mirrored(row))  # é
    return result

if __name__ == "__main__":
    print(p([[1, 2]]))
'''
# Every line counts towards the result, and no two are alike enough to merge.
LONG = "def p(grid):\n" + "".join(f" grid=[[(cell*{n}+1)%7 for cell in row]for row in grid]\n" for n in (2, 3, 4, 5, 6))
LONG += " return grid"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(CONTEST) as sandbox:
        yield sandbox


def shrunk(sandbox, source, pairs=MIRROR):
    """The result, after judging it afresh."""
    source = source.encode() if isinstance(source, str) else source
    [(result, verdict)] = shrink(sandbox, [Entry(source, pairs)])
    [again] = sandbox.map(judge_golf, [Entry(result, pairs)])
    assert verdict.passed and again.passed
    assert verdict.bytes == len(result) <= len(source)
    return result


@pytest.mark.parametrize("source", [READABLE.encode(), READABLE.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_readable_program_becomes_what_a_golfer_would_write(sandbox, source):
    result = shrunk(sandbox, source)
    assert len(result) == len("p=lambda g:[r[::-1]for r in g]") < len(minified(READABLE))


@pytest.mark.parametrize(
    "source",
    [
        "def p(grid):\n out = []\n for y in range(3):\n  out.append(eval('grid[y][::-1]'))\n return out",
        "e=eval\ndef p(g):\n r=[]\n for y in range(3):r.append(e('g[y]')[e('3')::e('-1')])\n return r",
        "def p(g):\n try:g[9]\n except (IndexError,KeyError):return[r[::-1]for r in g]",
    ],
)
def test_a_result_still_passes_on_the_contests_python(sandbox, contest_python, source):
    entry = Entry(shrunk(sandbox, source), MIRROR)
    with Sandbox(replace(CONTEST, python=contest_python, workers=1)) as contest:
        assert [verdict.error for verdict in contest.map(judge_golf, [entry])] == [""]


def test_results_keep_their_order_and_a_wrong_program_comes_back_unchanged(sandbox):
    sources = [b"def p(grid):\n    return grid\n", READABLE.encode(), b"def p(", READABLE.encode()]
    results = shrink(sandbox, [Entry(source, MIRROR) for source in sources])
    assert [verdict.passed for _, verdict in results] == [False, True, False, True]
    assert [results[0][0], results[2][0]] == [sources[0], sources[2]]


def test_a_branch_that_only_a_late_pair_takes_is_kept_and_the_rest_still_shrinks(sandbox, monkeypatch):
    pairs = pairs_of(lambda grid: [[0]] if len(grid) == 1 else grid[::-1], [*GRIDS, [[5, 6]]])
    source = "import os\ndef p(grid):\n    if len(grid) == 1:\n        return [[0]]\n    return list(reversed(grid))"
    sizes = []
    monkeypatch.setattr(trials, "judge_golf", lambda entry: sizes.append(len(entry.pairs)) or judge_golf(entry))
    assert len(shrunk(sandbox, source, pairs)) <= len("p=lambda g:[[0]]if len(g)<2else g[::-1]")
    assert sizes.count(len(pairs)) <= 3


def test_a_program_that_counts_its_calls_survives(sandbox):
    pairs = Pairs.of([([[0]], [[int(n == 15)]]) for n in range(20)])
    source = "calls = []\ndef p(grid):\n calls.append(grid)\n if len(calls) == 16: return [[1]]\n return list(grid)"
    result = shrunk(sandbox, source, pairs)
    assert len(result) <= len("c=[]\ndef p(g):c.append(g);return[[1]]if len(c)==16else[*g]")


def test_a_rewrite_that_never_ends_is_cut_short(sandbox):
    source = "def p(grid):\n    count = 0\n    while count < 3:\n        count += 1\n    return [[count]]"
    assert b"+=1" in shrunk(sandbox, source, pairs_of(lambda grid: [[3]]))


def test_long_programs_are_packed_and_packed_ones_are_packed_better(sandbox):
    def affine(cell):
        for factor in (2, 3, 4, 5, 6):
            cell = (cell * factor + 1) % 7
        return cell

    pairs = pairs_of(lambda grid: [list(map(affine, row)) for row in grid])
    result = shrunk(sandbox, LONG, pairs)
    assert result.startswith(b"#coding:L1") and len(result) < len(pack(LONG, iterations=15))
    assert shrunk(sandbox, LONG, pairs) == result
    plainly_packed = f"import zlib\nexec(zlib.decompress({zlib.compress(LONG.encode())!r}))"
    assert unpack(shrunk(sandbox, plainly_packed, pairs)) == unpack(result)


def test_a_stream_that_reaches_far_back_still_inflates(sandbox):
    noise = "".join(str(n * n) for n in range(3000))
    for size in (3000, len(noise)):
        text = f"a='{noise[:size]}'\nb='{noise[:size]}'\np=lambda g:[r[::-1]for r in g]"
        assert next(sandbox.map(judge_golf, [Entry(pack(text), MIRROR)])).passed


def test_shared_names_keep_every_scope_apart(sandbox):
    source = """\
total = 0
class Box:
    size = 2
    def get(self): return self.size
def p(grid):
    global total
    count = 0
    def bump(step, *rest, scale=1):
        nonlocal count
        count += step * scale + len(rest)
    try: 1 / 0
    except ZeroDivisionError as error: bump(len(error.args), 0, scale=2)
    total = [last := cell + count for grid in grid for cell in grid]
    return [[count, Box().get(), last % 10, int(f"{len(grid)}"), len(total) % 10]]
"""
    pairs = pairs_of(lambda grid: [[3, 2, (grid[-1][-1] + 3) % 10, 3, 2]])
    template = Template(source)
    renamed = template.fill(template.short_names(share=True))
    assert not any(name in renamed for name in ("total", "count", "grid", "bump", "last", "self", "Box"))
    assert next(sandbox.map(judge_golf, [Entry(renamed.encode(), pairs)])).passed


@pytest.mark.parametrize(
    "extra",
    [
        "def unused(): return 1 << 10**10",
        "x = " + "+".join(["1"] * 900),
        "x = " + "[" * 150 + "]" * 150,
        "x = 0x" + "f" * 5000,
        "x = 1\n" * 20000,
        "x = lambda: f'" + '{"a"+"b"}' * 40 + "'",
    ],
    ids=["huge power", "long sum", "deep brackets", "huge number", "huge file", "many quotes"],
)
def test_awkward_programs_neither_crash_nor_stall(sandbox, extra):
    shrunk(sandbox, f"p=lambda g:[r[::-1]for r in g]\n{extra}")
