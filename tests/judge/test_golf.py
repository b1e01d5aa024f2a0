"""The golf judge, against worked examples and a plain statement of the contest's verifier."""

import copy
import json
import re
import warnings
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.judge import golf
from sparring.judge.golf import CONTEST, Entry, GolfVerdict, Pairs, judge_golf, score_golf
from sparring.judge.python import Status
from sparring.sandbox import Ending, Result, Sandbox, Value

GRIDS = [([[1, 0]], [[0, 1]]), ([[3], [4]], [[3], [4]]), ([[0, 1], [2, 3]], [[1, 0], [3, 2]])]
PAIRS = Pairs.of(GRIDS)
MIRROR = b"p=lambda g:[r[::-1]for r in g]"
COPIES = Pairs.of([([[i % 10, i // 10]],) * 2 for i in range(100)])


@pytest.fixture(scope="module")
def run():
    with Sandbox(replace(CONTEST, memory_mb=1024, workers=1)) as sandbox:

        def run(source, pairs=PAIRS, cpu_seconds=20.0, plan=judge_golf):
            (verdict,) = sandbox.map(plan, [Entry(source, pairs, cpu_seconds)])
            return verdict

        yield run


def verify(source, grids):
    """The contest's rules, step by step. It runs only this file's own programs."""
    namespace = {"__name__": "task_with_imports"}
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(source, namespace)
    except Exception:
        return (False,) * len(grids)

    def right(given, expected):
        try:
            text = json.dumps(namespace["p"](copy.deepcopy(given))).replace("true", "1").replace("false", "0")
            return bool(re.fullmatch(r"[0-9,.\[\]\s]*", text)) and np.array_equal(json.loads(text), expected)
        except BaseException:
            return False

    return tuple(right(*pair) for pair in grids)


def packed(source):
    stream = zlib.compress(source, 9).decode("latin-1")
    literal = stream.translate({0: "\\x00", 10: "\\n", 13: "\\r", 34: '\\"', 92: "\\\\"})
    return f'#coding:L1\nimport zlib\nexec(zlib.decompress(bytes("{literal}","L1")))'.encode("latin-1")


ACCEPTED = {
    "tuples": b"p=lambda g:tuple((*r[::-1],)for r in g)",
    "booleans": b"p=lambda g:[[x if x>1 else x>0 for x in r[::-1]]for r in g]",
    "whole floats": b"p=lambda g:[[x/1 for x in r[::-1]]for r in g]",
    "subclasses": b"class L(list):0\nclass I(int):0\np=lambda g:L(L(map(I,r[::-1]))for r in g)",
    "changes its input": b"def p(g):[r.reverse()for r in g];return g",
    "reuses its result": b"def p(g,o=[]):o[:]=[r[::-1]for r in g];return o",
    "keeps state": b"a=[[[0,1]],[[3],[4]],[[1,0],[3,2]]]\np=lambda g:a.pop(0)",
    "syntax warnings": b"p=lambda g:[r[::-1if 1is 1else'\\d']for r in g]",
    "packed": packed(MIRROR),
    "CR": b"def p(g):\r return[r[::-1]for r in g]\r",
    "BOM and CRLF": b"\xef\xbb\xbfdef p(g):\r\n return[r[::-1]for r in g]\r\n",
    "not main": MIRROR + b"\nif __name__!='task_with_imports':p=0",
    "shadows builtins": b"from re import*\nlist=map=json=bytes=driver=exec=0\n" + MIRROR,
    "clean globals": b"assert all(k[0]=='_'for k in dir())\n" + MIRROR,
    "callable object": b"class P:__call__=lambda s,g:[r[::-1]for r in g]\np=P()",
}
REFUSED = {
    "strings": b"p=lambda g:[[str(x)for x in r[::-1]]for r in g]",
    "string rows": b"p=lambda g:[''.join(map(str,r[::-1]))for r in g]",
    "grid text": b"p=lambda g:'\\n'.join(''.join(map(str,r[::-1]))for r in g)",
    "JSON text": b"p=lambda g:str([r[::-1]for r in g])",
    "bytes rows": b"p=lambda g:[bytes(r[::-1])for r in g]",
    "generator": b"p=lambda g:(r[::-1]for r in g)",
    "iterator rows": b"p=lambda g:[*map(reversed,g)]",
    "dict rows": b"p=lambda g:[dict.fromkeys(r[::-1])for r in g]",
    "dict of rows": b"p=lambda g:{(*r[::-1],):0for r in g}",
    "flat": b"p=lambda g:[x for r in g for x in r[::-1]]",
    "too deep": b"p=lambda g:[[[x]for x in r[::-1]]for r in g]",
    "an empty row more": b"p=lambda g:[r[::-1]for r in g]+[[]]",
    "rows joined by 255": b"p=lambda g:[g[0][::-1]+[255]+g[-1][::-1]]",
    "rows joined by 10": b"p=lambda g:[g[0][::-1]+[10]+g[-1][::-1]]",
    "character codes": b"p=lambda g:[[x+48for x in r[::-1]]for r in g]",
    "equal to anything": b"class E(list):__eq__=lambda s,o:True\np=lambda g:E()",
    "index objects": b"p=lambda g:[[type('',(),{'__index__':lambda s,x=x:x})()for x in r[::-1]]for r in g]",
    "circular": b"def p(g):g+=g,;return g",
    "None": b"def p(g):0",
    "no p": b"q=0",
    "p is no function": b"p=1",
    "NUL": MIRROR + b"#\0",
    "Latin-1 without a coding line": b"'\xe9'\n" + MIRROR,
}


@pytest.mark.parametrize("name", [*ACCEPTED, *REFUSED])
def test_the_judge_agrees_with_the_verifier(run, name):
    source = (ACCEPTED | REFUSED)[name]
    verdict = run(source)
    assert verdict.right == verify(source, GRIDS) == (name in ACCEPTED,) * 3
    assert (verdict.passed, verdict.bytes) == (name in ACCEPTED, len(source))


@st.composite
def near_misses(draw):
    """A grid, and a result that spells it in any way, right or nearly so."""
    width = draw(st.integers(1, 3))
    grid = draw(st.lists(st.lists(st.integers(0, 2), min_size=width, max_size=width), min_size=1, max_size=2))

    def cell(x):
        return draw(st.sampled_from([x] * 8 + [float(x), bool(x), -float(x), x + 0.5, x + 256, str(x), [x], None]))

    def row(cells):
        return draw(st.sampled_from([cells] * 4 + [tuple(cells), cells[1:], cells[0]]))

    return grid, row([row([*map(cell, cells)]) for cells in grid])


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.lists(near_misses(), min_size=20, max_size=20))
def test_any_result_is_right_exactly_when_the_verifier_says_so(run, cases):
    source = f"results={[result for _, result in cases]}\np=lambda g:results.pop(0)".encode()
    grids = [([[0]], grid) for grid, _ in cases]
    assert run(source, Pairs.of(grids)).right == verify(source, grids)


def test_a_packed_program_runs_where_no_file_can_be_opened():
    with Sandbox(replace(CONTEST, landlock=False, workers=1)) as sandbox:
        (verdict,) = sandbox.map(judge_golf, [Entry(packed(MIRROR), PAIRS)])
    assert verdict.passed


def test_negative_zero_is_refused(run):
    assert run(b"p=lambda g:[[x or-0.for x in r[::-1]]for r in g]").right == (False, True, False)


@pytest.mark.parametrize(
    ("source", "status", "error"),
    [
        (b"p=lambda g:", Status.SYNTAX_ERROR, "SyntaxError"),
        (b"q=0", Status.EXCEPTION, "no function p"),
        (b"p=lambda g:1/0", Status.EXCEPTION, "ZeroDivisionError"),
        (b"p=lambda g:[0]*10**10", Status.MEMORY, "MemoryError"),
        (b"def p(g):\n while 1:0", Status.TIMEOUT, "CPU"),
        (b"p=lambda g:g", Status.WRONG_ANSWER, "pair 1: 2 of 2 cells are wrong"),
        (b"p=lambda g:g*3", Status.WRONG_ANSWER, "pair 1: the result is 3x2, not 1x2"),
        (b"p=lambda g:g+[[1]]", Status.WRONG_ANSWER, "rows differ in length"),
        (b"p=lambda g:map(list,g)", Status.WRONG_ANSWER, "not a list of rows of digits"),
    ],
)
def test_a_failure_is_named(run, source, status, error):
    verdict = run(source, cpu_seconds=0.2)
    assert (verdict.status, verdict.score) == (status, 0.001)
    assert error in verdict.error


@pytest.mark.parametrize(("length", "score"), [(30, 2470), (2498, 2), (2499, 1), (9000, 1)])
def test_a_right_program_scores_by_its_bytes(length, score):
    assert GolfVerdict(Status.PASSED, (True,), length).score == score


def test_an_exception_costs_only_its_own_pair(run):
    verdict = run(b"def p(g):\n if g[0][0]==7:raise SystemExit(g)\n return g", COPIES)
    assert verdict.right == tuple(i % 10 != 7 for i in range(100))
    assert verdict.error == "SystemExit: [[7, 0]]"


def test_pairs_answered_well_before_a_timeout_stay_right(run):
    verdict = run(b"def p(g):\n while g==[[0,7]]:0\n return g", COPIES, 0.2)
    assert verdict.status is Status.TIMEOUT
    assert verdict.right == (True,) * 64 + (False,) * 36


def test_printing_has_no_limit(run):
    assert run(b"import sys\np=lambda g:print('x'*10**6)or print(g,file=sys.stderr)or g", COPIES).passed


@pytest.mark.parametrize(("depth", "passes"), [(997, True), (998, False)])
def test_recursion_goes_as_deep_as_under_the_verifier(run, depth, passes):
    """Of 1,000 frames, a script, `verify_program` and its inner function take three."""
    source = b"p=lambda g,n=%d:p(g,n-1)if n-1 else g" % depth
    assert run(source, COPIES.select([0])).passed is passes


def test_the_contests_python_can_be_the_judge(run, contest_python):
    nested_quotes = b"p=lambda g:f'{''}'or g"
    deepest, too_deep = (b"p=lambda g,n=%d:p(g,n-1)if n-1 else g" % depth for depth in (997, 998))
    with Sandbox(replace(CONTEST, python=contest_python, workers=1)) as sandbox:
        verdicts = sandbox.map(judge_golf, [Entry(source, COPIES) for source in (deepest, too_deep, nested_quotes)])
        assert [verdict.status for verdict in verdicts] == [Status.PASSED, Status.EXCEPTION, Status.SYNTAX_ERROR]
    assert run(nested_quotes, COPIES).passed


def test_the_job_holds_nothing_of_the_expected_grids():
    one, other = (Entry(MIRROR, Pairs(("12",), (output,))) for output in ("21", "777\n777"))
    assert next(judge_golf(one)) == next(judge_golf(other))


@pytest.mark.parametrize(
    "reply", [b"true", b'""', b'"01 01"', b'["01"]', b'"01', b'"\xff"', b"[" * 10**5, b'{"set":[1]}'], ids=range(8)
)
def test_a_forged_reply_is_a_wrong_answer(reply):
    plan = judge_golf(Entry(MIRROR, PAIRS))
    values = (Value(reply),) * len(next(plan).calls)
    with pytest.raises(StopIteration) as end:
        plan.send(Result(Ending.FINISHED, True, values, "", "", 0.0))
    assert (end.value.value.status, end.value.value.right) == (Status.WRONG_ANSWER, (False,) * 3)


SLOW = b"from time import process_time as t\ndef p(g):\n e=t()+%f\n while t()<e:0\n return %b"


def test_scoring_gives_a_slow_right_program_its_time(run, monkeypatch):
    monkeypatch.setattr(golf, "TRIAL_SECONDS", 0.1)
    assert run(SLOW % (0.05, b"g"), COPIES.select(range(6)), plan=score_golf).passed


def test_scoring_stops_early_on_a_slow_wrong_program(run, monkeypatch):
    monkeypatch.setattr(golf, "TRIAL_SECONDS", 0.2)
    verdict = run(SLOW % (0.02, b"g*(g!=[[1,0]])"), COPIES, plan=score_golf)
    assert (verdict.status, verdict.right) == (Status.WRONG_ANSWER, (True,) + (False,) * 99)
    assert verdict.cpu_seconds < 1


def test_pairs_are_equal_by_content_and_order():
    assert len({PAIRS, Pairs.of(GRIDS), PAIRS.select(range(3))}) == 1
    assert len({PAIRS, PAIRS.select([2, 1, 0]), Pairs(PAIRS.outputs, PAIRS.inputs)}) == 3
    assert Pairs.of([([[1, 2]], [[3]])]) != Pairs.of([([[1]], [[2, 3]])])
    assert PAIRS.select([2, 0]).grids(1) == GRIDS[0]
