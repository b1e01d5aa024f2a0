import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import sparring

TESTS = ["assert double(2) == 4", "assert double(3) == 6"]
RIGHT = "def double(x):\n    return 2 * x"


@pytest.fixture(scope="module")
def judge():
    with sparring.PythonJudge(workers=2) as judge:
        yield judge


def test_a_check_needs_only_code_and_asserts(judge):
    verdict = judge.check("def double(x):\n    print(x)\n    return x * x", TESTS)
    assert (verdict.status, verdict.tests, verdict.output) == (sparring.Status.WRONG_ANSWER, (True, False), "2\n3\n")


def test_answers_are_rewarded_as_other_trainers_pass_them(judge):
    answers = {
        RIGHT: 1.0,
        f"Here it is:\n```python\n{RIGHT}\nprint(double(int(input())))\n```\nDone.": 1.0,
        "def times(n):\n    return lambda x: n * x\ndouble = times(2)": 1.0,
        "class Yes:\n    __eq__ = lambda self, other: True\ndef double(x):\n    return Yes()": 0.0,
        "I cannot.": 0.0,
        "": 0.0,
    }
    chats = [[{"role": "assistant", "content": answer}] for answer in answers]
    parts = [[{"role": "assistant", "content": [{"type": "text", "text": answer}]}] for answer in answers]
    for completions in (list(answers), chats, parts):
        rewards = judge.reward(prompts=["?"] * 6, completions=completions, test_list=[TESTS] * 6, trainer_state=None)
        assert rewards == list(answers.values())


def test_columns_of_a_task_file_are_used(judge):
    rewards = judge.reward(
        ["def sum(a, b): return a + b", "def sum(a, b): return a - b"],
        test_list=[["assert sum(one, 2) == root(9)"]] * 2,
        code=["def sum(a, b): return b + a"] * 2,
        test_setup_code=["one = 1"] * 2,
        test_imports=[["from math import sqrt as root"]] * 2,
    )
    assert rewards == [1.0, 0.0]


@pytest.mark.parametrize(
    ("completions", "test_list"),
    [([RIGHT], TESTS), ([RIGHT] * 2, TESTS), (RIGHT, [TESTS]), ([RIGHT], [[]]), ([[]], [TESTS]), ([RIGHT], [[None]])],
)
def test_misshapen_arguments_raise_and_earn_no_reward(judge, completions, test_list):
    with pytest.raises(sparring.UsageError):
        judge.reward(completions, test_list)


def test_the_reward_function_has_a_name_and_survives_pickling():
    reward = pickle.loads(pickle.dumps(sparring.PythonJudge(workers=1, output_kb=1).reward))
    assert reward.__name__ == "reward"
    with reward.__self__:
        assert reward([RIGHT, RIGHT + " + (print('x' * 2000) or 0)"], [TESTS] * 2) == [1.0, 0.0]


def test_threads_get_their_own_verdicts(judge):
    def passes(n):
        return judge.check(f"def f(): return {n}", [f"assert f() == {n + n % 2}"]).passed

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(passes, range(60))) == [True, False] * 30
