import pytest

from sparring.judge.binding import find_entry
from sparring.judge.python import Judge, Submission
from sparring.judge.suite import parse_suite


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("def wanted(x): ...\ndef other(x): return wanted(x)", "wanted"),
        ("def top(x): return helper(x)\ndef helper(x): ...", "top"),
        ("def top(xs): return sorted(xs, key=helper)\ndef helper(x): ...", "top"),
        ("def top(x): return top(helper(x))\ndef helper(x): return helper(x - 1)", "top"),
        ("def first(x): ...\ndef last(x): ...", "last"),
        ("def top(x): ...\ndef main(): top(1)\ndef demo(): top(2)\nmain()", "top"),
        ("def answer(): ...\ndef test_answer(): answer()\ndef main(): answer()", "answer"),
        ("def main(x): return helper(x)\ndef helper(x): ...", "main"),
        ("def top(x): ...\ndef test_top(x, want): assert top(x) == want\ndef main(argv): top(argv)", "top"),
        ("top = lambda x: helper(x)\nhelper = lambda x: x", "top"),
        ("def even(n): return odd(n)\ndef odd(n): return even(n)", "odd"),
        ("def top(x):\n def inner(y): ...", "top"),
        ("wanted = 3\ndef top(x): ...", "top"),
        ("print(1)", "wanted"),
        ("def top(", "wanted"),
        ("(" * 999, "wanted"),
        ("\0", "wanted"),
    ],
    ids=lambda text: text[:40].encode("unicode_escape").decode(),
)
def test_the_entry_is_the_last_function_that_no_other_uses(code: str, name: str) -> None:
    assert find_entry(code, "wanted") == name


SUM = parse_suite(["assert sum(1, 2) == 3", "assert sum(sum(1, 2), 4) == 7"], reference="def sum(a, b): return a + b")


def test_binding_shadows_nothing_in_the_program(judge: Judge) -> None:
    code = "def add(*numbers): return sum(numbers)"
    assert [v.passed for v in judge.check([Submission(code, SUM, bind=True), Submission(code, SUM)])] == [True, False]


def test_only_one_candidate_is_tried(judge: Judge) -> None:
    code = "def add(a, b): return a + b\ndef multiply(a, b): return a * b"
    assert judge.check([Submission(code, SUM, bind=True)])[0].status == "wrong answer"
