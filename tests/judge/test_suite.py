import pytest

from sparring.errors import UsageError
from sparring.judge.python import Judge, Submission
from sparring.judge.suite import parse_suite

REFERENCE = """
from collections import Counter
LIMIT = 3
class Box:
    def __init__(self, item): self.item = item
    def plus(self, other): return self.item + other
def same(a, b): return a == b
def f(x): return x
"""


@pytest.mark.parametrize(
    ("template", "right", "wrong"),
    [
        ("f({}) == (1, [2])", "(1, [2])", "[1, [2]]"),
        ("f({}) == 1", "1.0", "'1'"),
        ("2 == f({})", "2", "3"),
        ("f({}) != 2", "3", "2"),
        ("1 < f({}) <= 2", "2", "1"),
        ("f({}) in ('a', 'b')", "'a'", "'c'"),
        ("2 not in f({})", "[1]", "[2]"),
        ("f({}) is None", "None", "0"),
        ("f({}) is True", "True", "1"),
        ("f({}) is not None", "Box(1)", "None"),
        ("f({})", "re.match('a', 'a')", "re.match('a', 'b')"),
        ("not f({})", "[]", "[0]"),
        ("math.isclose(f({}), 0.3, rel_tol=1e-6)", "0.1 + 0.2", "0.31"),
        ("abs(f({}) - 0.3) < 1e-6", "0.1 + 0.2", "float('nan')"),
        ("set(f({})) == set((1, 2))", "[2, 1, 1]", "[1]"),
        ("sorted(f({})) == [1, 2]", "map(int, '21')", "map(int, '22')"),
        ("f(1) == 1 and f({}) == 2", "2", "1"),
        ("f({0}) is None or f({0})[0] == 1", "None", "[2]"),
        ("f({}) == 2, f'got {{undefined}}'", "2", "3"),
        ("f({}) == Counter('aab')", "dict(a=2, b=1)", "dict(a=1, b=1)"),
        ("f({}) == {{'a': 2}}", "Counter('aa')", "Counter('a')"),
        ("isinstance(f({}), tuple)", "()", "[]"),
        ("all(x > 0 for x in f({}))", "[1, 2]", "[1, 0]"),
        ("[f(x) for x in range({})] == [0, 1]", "2", "3"),
        ("[f(x) for x in range(LIMIT - {})] == [0, 1]", "1", "2"),
        ("all(f(x) < {} for x in range(-1, 3))", "3", "2"),
        ("all(f(a) == b for a, b in [(1, 1), ([2], {})])", "[2]", "2"),
        ("f(re.match('(a)(b)', 'ab')).group({}) == 'b'", "2", "1"),
        ("f([Box({})])[0].item == 2", "2", "3"),
        ("f({}).lower() == 'a'", "'A'", "'B'"),
        ("f(Box(same({}, 1)).plus(4)) == 5", "1", "2"),
        ("f(f({})) == 2", "2", "3"),
        ("f({}).startswith('ab')", "'abc'", "'b'"),
        ("f(Box({})).item == 2", "2", "3"),
        ("Box(1).plus({}) == 3", "2", "3"),
        ("f(lambda: {})() == 2", "2", "3"),
    ],
)
def test_usual_asserts_are_judged_as_python_would(judge: Judge, template: str, right: str, wrong: str) -> None:
    asserts = [f"assert {template.format(argument)}" for argument in (right, wrong)]
    exec(f"import math, re\n{REFERENCE}\n{asserts[0]}", {})
    with pytest.raises(AssertionError):
        exec(f"import math, re\nundefined = 0\n{REFERENCE}\n{asserts[1]}", {})
    (verdict,) = judge.check([Submission(REFERENCE, parse_suite(asserts, reference=REFERENCE))])
    assert (verdict.status, verdict.tests) == ("wrong answer", (True, False))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("assert f(1) ==", "not valid Python"),
        ("f(1) == 1", "single assert"),
        ("x = f(1); assert x", "single assert"),
        ("assert 1 == 1", "calls no function"),
        ("assert f(3) == LIMIT", "can change `LIMIT`"),
        ("assert f(1) == expected", "can change `expected`"),
        ("assert close(f(1), 1)", "can change `close`"),
        ("assert same(f(1), 1)", "own `same`"),
        ("assert f(1) and same(f(1), b=1) == True", "own `same`"),
        ("assert not same(f(1), f(2))", "own `same`"),
        ("assert abs(f(1) - same(1, 1)) < 0.1", "both `f` and `same`"),
        ("assert f(1) == 1 and [f(1)] == [same(1, 1)]", "both `f` and `same`"),
        ("assert f(1) == " + " + ".join("1" * 900), "too deeply"),
        ("assert f(1) == Box(1)", "cannot leave the sandbox"),
        ("assert Box('a').plus('b').startswith('ab')", "inputs or expected values"),
        ("assert all(f(x) == x for x in range(10**9))", "inside a loop"),
        ("assert not [f(x) for x in range(9) if f(x) != x]", "check the brackets"),
        ("assert len([f(x) for x in range(9) if f(x) == x]) == 9", "inside a loop"),
        ("assert all([f(x) for x in range(LIMIT)])", "inside a loop"),
        ("assert (f(1) == 2, 'should be 2')", "check the brackets"),
        ("assert (y > 0 for y in f(1))", "check the brackets"),
        ("assert same(sorted(f(1)), [1, 2])", "own `same`"),
        ("assert same(f(1)[0], 2) == 1", "own `same`"),
        ("assert bool(same(f(1), 2))", "own `same`"),
        ("assert all([same(f(x), 2) for x in range(3)])", "own `same`"),
        ("assert same(f(1), 7) < 1e-6", "own `same`"),
        ("assert f(1).equals(7)", "own `f.equals`"),
        ("assert Box(1).plus(3) == Box(1).minus(-3)", "both `Box.minus` and `Box.plus`"),
        ("assert (y := f(1)) == y", ":="),
        ("assert f([]) is f([])", "`is` works only"),
        ("assert eval(f('1')) == 1", "as code"),
        ("assert np.allclose(f(1), 1)", "`np` is not"),
        ("assert f(missing) == 1", "`missing` is not"),
    ],
)
def test_unsafe_asserts_are_refused_with_their_text(text: str, reason: str) -> None:
    with pytest.raises(UsageError, match=reason) as refusal:
        parse_suite([text], reference=REFERENCE, setup="expected = 1\ndef close(a, b): return a == b")
    assert text[:100] in str(refusal.value)


def test_a_task_needs_tests_a_valid_reference_and_only_the_standard_library() -> None:
    with pytest.raises(UsageError, match="no tests"):
        parse_suite([], reference=REFERENCE)
    with pytest.raises(UsageError, match="reference solution is not valid"):
        parse_suite(["assert f(1)"], reference="def f(")
    with pytest.raises(UsageError, match="import numpy"):
        parse_suite(["assert f(1)"], reference=REFERENCE, imports=["import numpy as np"])


def test_the_entry_is_the_function_under_test_and_not_a_wrapper_or_argument() -> None:
    suite = parse_suite(["assert int(f(Box(1).item)) == 1"], reference=REFERENCE)
    assert suite.entry == "f"
    assert len({suite, parse_suite(["assert int(f(Box(1).item)) == 1"], reference=REFERENCE)}) == 1


def test_setup_runs_after_the_program_and_imports_serve_both_sides(judge: Judge) -> None:
    suite = parse_suite(
        ["assert f(box).item == root(4)"],
        reference=REFERENCE,
        setup="box = Box(root(4))",
        imports=["from math import sqrt as root"],
    )
    assert judge.check([Submission(REFERENCE, suite)])[0].passed


def test_without_a_reference_the_tests_say_what_a_solution_defines(judge: Judge) -> None:
    asserts = [
        "assert sorted(Flip('ab')) == ['a', 'b']",
        "assert Solution().add(1, 2) == root(9)",
        "assert copy(1) == 1",
    ]
    suite = parse_suite(asserts, imports=["from math import sqrt as root"])
    code = "Flip = reversed\ncopy = abs\nclass Solution:\n def add(self, a, b): return a + b"
    right, shadowing = judge.check([Submission(code, suite), Submission(code + " + 1\nroot = lambda x: 4", suite)])
    assert (right.tests, shadowing.tests) == ((True, True, True), (True, False, True))
    with pytest.raises(UsageError, match="own `isclose`"):
        parse_suite(["assert isclose(f(1), 2)"])
