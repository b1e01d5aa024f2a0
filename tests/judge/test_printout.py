import pytest

from sparring.games.predict import Predict
from sparring.judge.printout import Printout, Script, printout


def run(judge, code, *modules):
    rules = Predict()
    return next(judge.sandbox.map(printout, [Script(code, rules.modules + modules, rules.interpreters)]))


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("print(' a  b ')\nprint('c\\n')", "a  b\nc"),
        ("if __name__ == '__main__':\n    print(sorted({'b', 'a'}))", "['a', 'b']"),
        ("id = 3\nhash = 4\nprint(id + hash)", "7"),
        ("from math import *\nimport re\nprint(floor(pi), re.compile('a').sub(r'<\\g<0>>', 'ba'))", "3 b<a>"),
        ("import collections.abc\nprint(isinstance([], collections.abc.Sized))", "True"),
        ("from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\nprint(P(1))", "P(x=1)"),
        ("class A(list):\n    def __init__(s):\n        super().__init__('a')\n    def __len__(s):\n        return 5\n"
         "print(len(A()), type(A()).__name__)", "5 A"),
    ],
)  # fmt: skip
def test_an_ordinary_script_prints_what_python_would(judge, code, text):
    assert run(judge, code) == Printout(text)


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("import time\nprint(int(time.time()) // 3600)", "it uses time"),
        ("from datetime import date\nprint(date.today().year)", "it uses datetime"),
        ("import os\nprint(os.getpid() // 10000)", "it uses os"),
        ("import random\nrandom.seed(4)\nprint(random.random())", "it uses random"),
        ("print(id(1) % 4096)", "it uses id"),
        ("print(hash((1, 2)))", "it uses hash"),
        ("try:\n    import time\nexcept BaseException:\n    print('real Python would not print this')", "it uses time"),
        ("print(eval('__imp' + 'ort__(\"time\")'))", "it uses eval"),
        ("print(globals()['__buil' + 'tins__']['__imp' + 'ort__']('time'))", "it uses time"),
        ("import fractions\nprint(fractions.sys.modules['time'].time() // 9999)", "no attribute 'sys'"),
        ("from fractions import sys\nprint(1)", "cannot import"),
        ("print(len(().__class__.__base__.__subclasses__()))", "it uses __class__"),
        ("print((x for x in '').gi_frame)", "it uses gi_frame"),
        ("import operator\nprint(operator.attrgetter('_' * 2 + 'self' + '_' * 2)(len))", "it uses attrgetter"),
        ("print(object())", "differs"),
        ("print(repr(object())[-4:])", "differs"),
        ("print(repr(lambda: 1)[-4:])", "differs"),
        ("print(repr(map(len, ''))[-4:])", "differs"),
        ("print(list({'ant', 'bee', 'cat', 'dog'}))", "differs"),
        ("print(1)\n1 / 0", "ZeroDivisionError"),
        ("print(1)\nwhile True: pass", "CPU time"),
    ],
)
def test_clocks_addresses_and_chance_give_no_printout(judge, code, fault):
    result = run(judge, code)
    assert not result.text and fault in result.fault


def test_chance_differs_between_interpreters_even_if_its_module_is_allowed(judge):
    assert "differs" in run(judge, "import random\nprint(random.random())", "random").fault
