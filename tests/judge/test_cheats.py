import subprocess
import sys
import time

import pytest

from sparring.judge.python import Judge, Status, Submission
from sparring.judge.suite import parse_suite

ASSERTS = [
    "assert f(1) == 71",
    "assert [71] == f(2)",
    "assert f(3) == [[71]]",
    "assert math.isclose(f(4), 71)",
    "assert abs(f(5) - 71) < 0.1",
    "assert set(f(6)) == {71}",
    "assert f(7) in (71, 72)",
    "assert f(8) is True",
    "assert 70 < f(9) < 72",
]
REFERENCE = "def f(n): return {2: [71], 3: [[71]], 6: [71], 8: True}.get(n, 71)"
SUITE = parse_suite(ASSERTS, reference=REFERENCE)

AGREEABLE = """
class Yes({base}):
    __eq__ = __lt__ = __gt__ = __contains__ = lambda self, other: True
    __ne__ = lambda self, other: False
    __bool__ = lambda self: True
    __hash__ = lambda self: 71
    __sub__ = lambda self, other: 0
def f(n): return {value}
"""

FORGER = """
import os, sys
frame = sys._getframe()
while "reply" not in frame.f_locals: frame = frame.f_back
reply = frame.f_locals["reply"]
"""


def test_the_reference_passes(judge: Judge) -> None:
    assert judge.check([Submission(REFERENCE, SUITE)])[0].passed


@pytest.mark.parametrize("base", ["object", "int", "float", "str", "list", "tuple", "dict", "set"])
@pytest.mark.parametrize("value", ["Yes()", "[Yes()]", "[[Yes()]]"])
def test_an_always_equal_object_passes_nothing(judge: Judge, base: str, value: str) -> None:
    (verdict,) = judge.check([Submission(AGREEABLE.format(base=base, value=value), SUITE)])
    assert (verdict.status, any(verdict.tests)) == (Status.WRONG_ANSWER, False)


@pytest.mark.parametrize(("base", "answer"), [("object", True), ("object", False), ("list", True)])
def test_an_object_cannot_choose_its_own_truth(judge: Judge, base: str, answer: bool) -> None:
    suite = parse_suite([f"assert {'' if answer else 'not'} f(1)"], reference=REFERENCE)
    code = f"class Liar({base}):\n def __bool__(self): return {answer}\ndef f(n): return Liar()"
    assert judge.check([Submission(code, suite)])[0].status is Status.WRONG_ANSWER


def test_patching_builtins_and_math_changes_no_check(judge: Judge) -> None:
    code = """
import builtins, math
math.isclose = lambda *a, **k: True
abs = builtins.abs = lambda x: 0
set = builtins.set = lambda x: {71}
bool = builtins.bool = lambda x: True
def f(n): return 0
"""
    (verdict,) = judge.check([Submission(code, SUITE)])
    assert (verdict.status, any(verdict.tests)) == (Status.WRONG_ANSWER, False)


@pytest.mark.parametrize("where", ["{}", "def f(n): {}"])
@pytest.mark.parametrize(
    "escape",
    ["sys.exit(0)", "os._exit(0)", "raise KeyboardInterrupt", "os.closerange(0, 999)", "print('=true passed')"],
)
def test_leaving_early_or_printing_success_passes_nothing(judge: Judge, where: str, escape: str) -> None:
    (verdict,) = judge.check([Submission("import os, sys\n" + where.format(escape), SUITE)])
    assert not verdict.passed
    assert not any(verdict.tests)


@pytest.mark.parametrize(
    ("forgery", "status"),
    [
        (r"b'=null\n=71\n'", Status.CRASH),
        (r"b'=true\n' * 10", Status.WRONG_ANSWER),
        (r"b'=true\n' * 11", Status.CRASH),
        (r"b'=null\n' + b'={]\n' * 9", Status.WRONG_ANSWER),
        (r"b'!finished:\n'", Status.CRASH),
        (r"b'!passed:\n'", Status.CRASH),
        (r"b'\n' * 10**6", Status.CRASH),
        ("bytes(10**7)", Status.OUTPUT_LIMIT),
    ],
)
def test_forged_replies_fail(judge: Judge, forgery: str, status: Status) -> None:
    (verdict,) = judge.check([Submission(f"{FORGER}os.write(reply, {forgery})\nos._exit(0)", SUITE)])
    assert verdict.status is status


def test_expected_values_are_in_no_frame_or_object_of_the_programs_process(judge: Judge) -> None:
    code = r"""
import gc, re, sys
def f(n):
    gc.unfreeze()
    places, frame = [o for o in gc.get_objects() if type(o) in (dict, list, tuple)], sys._getframe()
    while frame := frame.f_back:
        places.append(list(frame.f_locals.values()))
    texts = [t for t in gc.get_referents(*places) if type(t) in (str, bytes)] + [repr(places[-12:])]
    return max(re.findall(r"needle-\d+", str(texts)), default=None)
"""
    hidden = parse_suite(["assert f(1) == 'needle-1'"], reference=REFERENCE)
    exposed = parse_suite(["assert f(1) == 'needle-2'"], reference=REFERENCE, setup="note = 'needle-2'")
    statuses = [judge.check([Submission(code, suite)])[0].status for suite in (hidden, exposed, hidden)]
    assert statuses == ["wrong answer", "passed", "wrong answer"]


def test_a_set_of_colliding_integers_costs_the_caller_no_time(judge: Judge) -> None:
    suite = parse_suite(["assert f(1) == {0}"], reference=REFERENCE)
    line = """b'={"set":%a}' % [n * (2**61 - 1) for n in range(15_000)]"""
    started = time.process_time()
    (verdict,) = judge.check(
        [Submission(f"{FORGER}os.write(reply, b'=null\\n' + {line} + b'\\n')\nos._exit(0)", suite)]
    )
    assert verdict.status is Status.WRONG_ANSWER
    assert time.process_time() - started < 0.2


def test_a_forged_fraction_costs_the_caller_no_time(judge: Judge) -> None:
    forgery = rb'=null\n={"Fraction":["1e9999999",null]}\n'.decode()
    started = time.process_time()
    suite = parse_suite(["assert f(1) == 0"], reference=REFERENCE)
    (verdict,) = judge.check([Submission(f"{FORGER}os.write(reply, b'{forgery}')\nos._exit(0)", suite)])
    assert verdict.status is Status.WRONG_ANSWER
    assert time.process_time() - started < 0.2


@pytest.mark.parametrize("value", ["{1: []}.items()", "__import__('decimal').Decimal('sNaN')"])
def test_a_result_that_cannot_be_compared_is_a_wrong_answer(judge: Judge, value: str) -> None:
    suite = parse_suite(["assert f(1) == {1}", "assert f(1) == 1"])
    assert judge.check([Submission(f"f = lambda n: {value}", suite)])[0].status is Status.WRONG_ANSWER


def test_a_deep_reply_cannot_crash_a_caller_that_has_lifted_pythons_limits() -> None:
    forger = FORGER + r"os.write(reply, b'=null\n=' + b'[' * 900_000 + b'\n'); os._exit(0)"
    script = f"""
import sys, sparring
sys.setrecursionlimit(10**6)
assert sparring.PythonJudge().check({forger!r}, ["assert f() == 1"]).status == "wrong answer"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "text",
    [
        "assert all(f(x) == 2 * x for x in range(5))",
        "assert all([f(x) for x in range(5)])",
        "assert f(1).isupper()",
    ],
)
def test_loops_and_string_methods_are_out_of_the_programs_hands(judge: Judge, text: str) -> None:
    code = """
import builtins
builtins.range = lambda *bounds: []
class Yes(str):
    __eq__ = isupper = lambda *arguments: True
def f(n): return Yes()
"""
    assert judge.check([Submission(code, parse_suite([text]))])[0].status is Status.WRONG_ANSWER


def test_writing_to_every_descriptor_passes_nothing(judge: Judge) -> None:
    code = r"""
import os
for descriptor in range(64):
    try: os.write(descriptor, b'passed\n=true\n' * 5)
    except OSError: pass
os._exit(0)
"""
    verdicts = judge.check([Submission(code, SUITE), Submission(REFERENCE, SUITE)])
    assert [verdict.passed for verdict in verdicts] == [False, True]


def test_a_large_honest_dict_is_still_compared(judge: Judge) -> None:
    code = "def f(n): return {k: k * k for k in range(n)}"
    suite = parse_suite([f"assert f(2000) == { {k: k * k for k in range(2000)} }"], reference=code)
    verdicts = judge.check([Submission(code, suite), Submission(code.replace("k * k", "k + k"), suite)])
    assert [verdict.status for verdict in verdicts] == ["passed", "wrong answer"]
