import ast
import time
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.judge.extract import definitions, extract_code

F = "def f(x):\n    return x + 1"
HELPED = "import math\n\ndef root(x):\n    return math.isqrt(x)\n\ndef f(x):\n    return root(x)"
CLASSES = "class A:\n    def run(self): pass\nclass B:\n    def run(self): pass"
FENCE_IN_DOCSTRING = 'def f(x):\n    """Use:\n```python\nf(1)\n```\n"""\n    return x'
FENCE_IN_STRING = "def f(x):\n    return '```' + x + \"```\"  # not ```"
LAYOUTS = """\
@cache
@other(
1)
def f(x):
# at the margin
    return [x,
2] + \\
[3]
try:
    import numpy
except ImportError:
    pass
else:
    pass
TEXT = '''
def not_code(:
'''"""


def fenced(code, tag="python"):
    return f"```{tag}\n{code}\n```\n"


def tree(code):
    return ast.dump(ast.parse(code))


WRAPPINGS = {
    "bare": lambda code: code,
    "fenced": fenced,
    "untagged": lambda code: fenced(code, ""),
    "other spelling": lambda code: fenced(code, " Python3"),
    "wrong language": lambda code: fenced(code, "javascript"),
    "tildes": lambda code: f"~~~py\n{code}\n~~~",
    "unclosed": lambda code: f"Sure!\n```python\n{code}",
    "opened by the prompt": lambda code: f"{code}\n```\nThat's all.",
    "crlf": lambda code: fenced(code).replace("\n", "\r\n"),
    "fence after prose": lambda code: f"Here's `f`: {fenced(code)}It's O(1).",
    "bare in prose": lambda code: f"Here's how (roughly:\n\n{code}\n\nExplanation\nComplexity: O(n)\nThis is all.",
    "shell and output": lambda code: fenced("ls -l", "bash") + fenced(code) + "Output:\n" + fenced("x = 2", ""),
    "console session": lambda code: fenced(code) + fenced(">>> f(1)\n  ... oops("),
    "cut off in a call": lambda code: f"```python\n{code}\n\nprint(f(",
    "cut off in a string": lambda code: f"```python\n{code}\n\ndef g():\n    '''Half a",
    "cut off and bare": lambda code: f"{code}\n\nassert f(1) ==",
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_right_code_survives(wrap):
    for code in [F, HELPED, "p=lambda g:g[::-1]", FENCE_IN_DOCSTRING, FENCE_IN_STRING, LAYOUTS, F + "\nprint(f(1))"]:
        assert tree(extract_code(wrap(code))) == tree(code)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (f"First:\n{fenced('import math')}Then:\n{fenced(F)}Use:\n{fenced('f(1)')}", f"import math\n{F}\nf(1)"),
        (f"{F}\n\nUse it so:\n{fenced('f(1)')}", F),
        (fenced(F, "") + "prints\n" + fenced("[1, 2]", ""), F),
        (fenced("def f(x):") + fenced(F), F),
        ("1. Write:\n   ```python\n   def f(x):\n       return x + 1\n   ```", F),
        ("Like this:\n\n    def f(x):\n        return x + 1\n\nDone.", F),
        ("```python def f(x):\n    return x + 1```", F),
        ("```p=lambda g:g```", "p=lambda g:g"),
        (fenced(F) + "Again:\n```python\ndef f(x):\n    return x", F),
        (f"```python\n{CLASSES}", CLASSES),
        (fenced("def f(): pass") + f"Fixed:\n```python\n{F}\nprint(f(", f"def f(): pass\n{F}"),
        (fenced(F) + fenced("from __future__ import annotations"), f"from __future__ import annotations\n{F}"),
        (f"A script:\n{fenced('for i in range(3): print(i)')}{fenced('0', '')}", "for i in range(3): print(i)"),
        (fenced("print(1)\n1 / 0"), "print(1)\n1 / 0"),
        ("", ""),
    ],
)
def test_blocks_are_chosen_and_joined(answer, expected):
    assert tree(extract_code(answer)) == tree(expected)


def test_clean_code_keeps_every_byte():
    code = "# why\nimport re\n\n\ndef f(x):\t# tab\n\n\treturn  x\n\nprint(f(1))"
    assert extract_code(fenced(code)) == code


@pytest.mark.parametrize("code", ["import re\ndef f(x):\n    return (x", "def f(x)\n    def g(): pass\n    return x"])
def test_a_broken_function_is_returned_for_the_verdict_to_name(code):
    assert extract_code(f"Try:\n{fenced(code)}") == code


@pytest.mark.parametrize(
    "demo",
    [
        "print(f(1))",
        "assert f(1) == 3",
        "x = int(input())\nprint(f(x))",
        "result = f('a')",
        "f = f(1)",
        "len = f([1])",
        "for x in range(10**9):\n    print(f(x))",
        "while True:\n    f(input())",
        "if __name__ == '__main__':\n    def g(): pass\n    f(None)",
        "from solution import f",
        "import pytest",
        "doctest.testmod()",
        "raise SystemExit",
    ],
)
def test_demos_are_dropped_wherever_they_stand(demo):
    first, second = "def f(x):\n    result = len(x)\n    return result and f(x[1:])", "def h():\n    pass"
    assert tree(definitions(f"{first}\n{demo}\n{second}\n{demo}")) == tree(f"{first}\n{second}")


@pytest.mark.parametrize(
    "code",
    [
        HELPED,
        "p = lambda g: g * K\nBASE = 2\nK = BASE + 1",
        "def f(n):\n    return T[n]\nT = [0]\nfor i in range(9):\n    T.append(i)\nT[0] = 1",
        "def build():\n    return {}\ndef f(n):\n    return T[n]\nT = build()",
        "def fill():\n    global T\n    T = {}\ndef f(n):\n    return T[n]\nfill()",
        "T = {}\ndef fill():\n    T[0] = 1\ndef f(n):\n    return T[n]\nfill()",
        "import sys\nsys.setrecursionlimit(10**6)\n" + F,
        f"from functools import cache\n{F}\nf = cache(f)\nsolve = f",
        "import numpy as np\nN = 2\ndef f(x, n=N):\n    return np.sum(x)",
        "from numpy import *\ndef f(x):\n    return array(x)",
        "try:\n    from math import cbrt\nexcept ImportError:\n    def cbrt(x): return x ** (1 / 3)",
        "N = 2\nclass C:\n    size = N\nc = C()\ndef f():\n    return [c for _ in ()]",
        "k = 2\ndef f(x):\n    return [k for k in x] * k",
        "k = 2\ndef f(x):\n    return {k: 1 for k in x}, [k * y for y in x]",
    ],
)
def test_what_a_function_relies_on_is_kept(code):
    assert tree(definitions(f"{code}\nprint('demo')")) == tree(code)


def test_a_demo_is_dropped_though_it_shares_a_name_with_a_comprehension():
    code = "T = [i * i for i in range(9)]\ndef f(n):\n    return T[n]"
    assert tree(definitions(f"{code}\nfor i in range(20):\n    print(f(i))")) == tree(code)


@pytest.mark.parametrize("code", [F + "  # untouched", "print(1)", "def f(:", "\0"])
def test_code_without_a_demo_or_a_definition_is_unchanged(code):
    assert definitions(code) == code


def test_dubious_code_is_kept_without_a_warning():
    code = "def f(x):\n    return '\\d' if 1in x else x is 1"
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert "print" not in definitions(extract_code(fenced(f"{code}\nprint(1)")))
    assert not caught


PIECES = ["```", "```python\n", "\n", "  ", F, "'''", '"', "\\", "(", "]", "@", "\0", "\ud800", "x = ", "global x", "#"]


@settings(deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_any_text_after_a_fenced_function_leaves_it_in_place(noise):
    assert F in extract_code(fenced(F) + noise)
    assert isinstance(definitions(extract_code(noise)), str)
    assert isinstance(definitions(noise), str)


@pytest.mark.parametrize("unit", ["(", "`", "`a", "'\\", '\\"""', " ", "\n", "a", "-", "1+", "a.", "\0", "\ud800"])
@pytest.mark.parametrize("count", [15_000, 100_000])
def test_long_odd_text_takes_little_time(unit, count):
    text = f"{F}\nx = {unit * count}1"
    start = time.process_time()
    assert F in extract_code(text)
    assert F in definitions(text)
    assert time.process_time() - start < 2


def test_a_huge_f_string_does_not_stall_the_parser():
    start = time.process_time()
    assert extract_code(f"{F}\nx = f'{'{a}' * 100_000}'") == F
    assert time.process_time() - start < 2
