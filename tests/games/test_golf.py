import math
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.games.golf import Golf
from sparring.judge.golf import GolfVerdict, Pairs, judge_golf
from sparring.judge.python import Status
from sparring.judge.shrink.packing import pack
from sparring.rollout.driver import Driver
from sparring.rollout.players import PromptTooLong
from sparring.tasks.grid_prompts import summary
from sparring.tasks.grids import GridTask, parse_grid, read_grid_tasks
from tests.scripted import Scripted

STARTER = list(read_grid_tasks("starter").values())
MIRROR = STARTER[0]
PLAIN, GOLFED = MIRROR.references
FAILURES = [status for status in Status if status is not Status.PASSED]
seeded = settings(derandomize=True, deadline=None, max_examples=100)
grids = st.integers(1, 5).flatmap(lambda n: st.lists(st.lists(st.integers(0, 9), min_size=n, max_size=n), min_size=1))
counts = st.integers(0, 16)
games = st.builds(
    Golf,
    partial=st.floats(0, 0.99),
    brevity=st.floats(0, 2),
    **{f"{kind}_penalty": st.floats(0, 1) for kind in ("syntax", "error", "timeout", "memory")},
)


def task_of(pairs, examples):
    return GridTask("own", lambda: Pairs.of(pairs), examples)


def play(judge, code, task=MIRROR, game=None, best=None, seed="0"):
    golfer = Scripted(code if callable(code) else lambda prompt: code, learns=True)
    rollout = Driver(game or Golf(), {"golfer": golfer}, judge).play([task], 1, seed, learning=True, best=best)
    return (rollout.episodes[0].outcome if rollout.episodes else rollout.skipped), golfer


def reward(judge, code, **options):
    return play(judge, code, **options)[0].rewards["golfer"]


def verdict(status, size=50):
    return GolfVerdict(status, (), size)


def test_a_right_program_earns_more_for_each_halving_and_is_kept(judge):
    outcome, _ = play(judge, GOLFED + "\n")
    assert (outcome.success, outcome.solution, outcome.metrics["right_bytes"]) == (True, GOLFED, 30)
    assert outcome.rewards["golfer"] == pytest.approx(1 + 0.25 * math.log2(2500 / 30))
    assert 1 < reward(judge, PLAIN) < outcome.rewards["golfer"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("p=lambda g:g", 0),
        ("p=lambda g:[[9-r[-1],*r[-2::-1]]for r in g]", 0),  # all but one column is right
        ("p=lambda g:(", -0.5),
        ("p=lambda g:1/0", -0.25),
        ("", -0.25),
        ("def p(g):\n while 1:0", -0.75),
        ("p=lambda g:[0]*10**10", -1),
    ],
)
def test_failures_earn_nothing_for_cells_or_brevity_and_have_their_own_penalties(judge, code, expected):
    outcome, _ = play(judge, code, game=Golf(trial_seconds=0.1))
    assert (outcome.rewards["golfer"], outcome.success, outcome.solution) == (expected, False, None)


def test_a_partly_right_program_earns_its_share_of_the_hidden_pairs(judge):
    task = task_of([([[0, 1]], [[1, 0]]), *(([[2, n]], [[n, 2]]) for n in range(3, 7))], examples=1)
    assert reward(judge, "p=lambda g:[g[0][::-1]]*(g[0][1]<6)", task=task) == 0.5 * 3 / 4


def test_replaying_the_examples_earns_nothing_even_where_outputs_repeat(judge):
    task = task_of([([[n // 10, n % 10]], [[n % 3]]) for n in range(60)], examples=2)
    table = {str(task.pairs.grids(n)[0]): task.pairs.grids(n)[1] for n in range(2)}
    assert reward(judge, f"p=lambda g:{table}.get(str(g),[[0]])", task=task) == 0
    assert reward(judge, "p=lambda g:[[1]]", task=task) == 0


@pytest.mark.parametrize("outputs", [2, 3, 60])
def test_counting_calls_earns_nothing(judge, outputs):
    task = task_of([([[n // 10, n % 10]], [[n % outputs // 10, n % outputs % 10]]) for n in range(60)], examples=2)
    counter = f"n=-1\ndef p(g):global n;n+=1;return[divmod(n%{outputs},10)]"
    assert [reward(judge, counter, task=task, seed=str(seed)) for seed in range(8)] == [0] * 8


def test_where_outputs_repeat_a_nearly_right_rule_beats_every_constant(judge):
    task = task_of([([[n // 10, n % 10]], [[1 + (n % 3 > 0)]]) for n in range(90)], examples=1)
    rule = "p=lambda g:[[1+(sum(g[0])%3>0)*(g[0][0]<9)+(g==[[4,4]])]]"
    for seed in "0123":
        assert [reward(judge, f"p=lambda g:[[{n}]]", task=task, seed=seed) for n in (1, 2)] == [0, 0]
        assert 0.25 < reward(judge, rule, task=task, seed=seed) <= 0.5


def test_a_slow_right_program_fails_the_trial_in_training_only(judge):
    wait = "    end = time.process_time() + 0.004\n    while time.process_time() < end: pass\n"
    code = "import time\n" + PLAIN.replace("\n", "\n" + wait)
    driver = Driver(Golf(trial_seconds=0.05), {"golfer": Scripted(lambda prompt: code)}, judge)
    outcomes = [driver.play([MIRROR], 1, "0", learning=learning).episodes[0].outcome for learning in (True, False)]
    assert [outcome.success for outcome in outcomes] == [False, True]


def test_a_packed_solution_is_taught_as_its_source():
    assert Golf().source_text(pack(PLAIN)) == PLAIN


def test_a_program_that_fails_the_trial_meets_no_other_pair(judge, monkeypatch):
    met = []
    monkeypatch.setattr("sparring.games.golf.judge_golf", spy(met))
    play(judge, "p=lambda g:g", game=Golf(trial_pairs=5))
    play(judge, GOLFED, game=Golf(trial_pairs=5))
    assert [(len(entry.pairs), entry.cpu_seconds) for entry in met] == [(10, 0.5), (10, 0.5), (33, 1.0)]
    assert met[2].pairs == MIRROR.pairs


def spy(entries):
    return lambda entry: entries.append(entry) or judge_golf(entry)


@seeded
@given(games, st.sampled_from(FAILURES), st.sampled_from(FAILURES), counts, st.integers(1, 16), counts)
def test_more_pairs_right_never_scores_less(game, status, other, right, more, free):
    assert game.reward(verdict(other, 9999), right + more, 32, free) >= game.reward(verdict(status, 1), right, 32, free)


@seeded
@given(games, st.sampled_from(FAILURES), counts, counts, st.integers(1, 10**6), st.integers(0, 10**6))
def test_any_right_program_beats_every_imperfect_one_and_no_shorter_one(game, status, right, free, size, extra):
    short, long = (game.reward(verdict(Status.PASSED, n), 16, 16, free) for n in (size, size + extra))
    assert short >= long > game.reward(verdict(status, 1), right, 16, free)


@seeded
@given(st.lists(st.tuples(grids, grids), min_size=2, max_size=6), st.integers(1, 200))
def test_a_prompt_holds_whole_examples_and_all_that_fit(judge, pairs, characters):
    task, game = task_of(pairs, len(pairs) - 1), Golf(prompt_characters=characters, summary=False)
    lessons = game.lessons(task, "p=0")
    sizes = [len(i) + len(o) for i, o in zip(task.pairs.inputs[:-1], task.pairs.outputs[:-1], strict=True)]
    assert bool(lessons) == (min(sizes) <= characters)
    for prompt, _ in lessons:
        texts = [part.strip().split("\nout\n") for part in prompt.text.split("in\n")[1:]]
        shown = [(parse_grid(given), parse_grid(wanted)) for given, wanted in texts]
        assert all(pair in pairs[:-1] for pair in shown) and "p(g)" in prompt.system
        assert sum(len(given) + len(wanted) for given, wanted in texts) <= characters
        assert len(shown) == len(sizes) or sum(sizes) > characters


def test_a_prompt_too_long_for_the_model_loses_examples_or_is_skipped_and_counted(judge):
    def reads(examples):
        return lambda prompt: GOLFED if prompt.text.count("out\n") <= examples else PromptTooLong("too long")

    outcome, golfer = play(judge, reads(1))
    assert outcome.success and [batch[0].prompt.text.count("out\n") for batch in golfer.batches] == [3, 2, 1]
    assert play(judge, reads(0))[0] == {(MIRROR.id, 0): "too long"}
    assert "prompt_characters" in play(judge, GOLFED, game=Golf(prompt_characters=5))[0][MIRROR.id, 0]


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([([[1, 2, 3]], [[1], [2], [3]])], "height swapped, width swapped"),
        ([([[1, 2]], [[1]] * 3), ([[1] * 6] * 2, [[1] * 3] * 4)], "height plus 2, width times 1/2"),
        ([([[1, 2]], [[1]]), ([[1] * 4] * 2, [[1] * 9])], "height always 1, width varies"),
        ([([[1, 2, 3]], [[5, 2, 3]]), ([[1, 2]], [[5, 2]])], "height same, width same, gone 1, more 5, kept 2"),
    ],
)
def test_the_summary_says_what_holds_in_every_example(pairs, expected):
    assert summary(Pairs.of(pairs)) == expected


def test_only_a_shorter_program_is_a_success_when_asked_to_shorten(judge):
    game, best = Golf(shorten=1), {MIRROR.id: PLAIN}
    (copied, golfer), (shortened, _) = (play(judge, code, game=game, best=best) for code in (PLAIN, GOLFED))
    assert PLAIN in golfer.batches[0][0].prompt.text
    assert (copied.success, shortened.success) == (False, True)
    assert "Shorten" not in play(judge, PLAIN, game=game)[1].batches[0][0].prompt.text


def test_attempts_at_a_task_share_their_prompt(judge):
    golfer = Scripted(lambda prompt: "", learns=True)
    best = dict.fromkeys((task.id for task in STARTER), PLAIN)
    Driver(Golf(shorten=0.5), {"golfer": golfer}, judge).play(STARTER[:12], 4, "0", learning=True, best=best)
    prompts = {ask.prompt.text for ask in golfer.batches[0]}
    assert len(prompts) == 12 and 0 < sum("Shorten" in prompt for prompt in prompts) < 12


def test_demonstrations_are_right_answers_to_their_prompts(judge):
    for task in STARTER[:28:5]:
        for _, answer in Golf().demonstrations(task, Random(task.id)):
            assert play(judge, answer.removesuffix("```"), task=task)[0].success


def test_the_starter_set_is_the_first_rung_and_the_rest_rise_in_difficulty():
    own = [task_of([([[n] * n] * n, [[n]])] * 2, 1) for n in (5, 2, 9, 7)]
    first, *rest = Golf(rungs=2).curriculum([*own, *STARTER[:9]])
    assert set(first) == set(STARTER[:9]) and [list(rung) for rung in rest] == [[own[1], own[0]], [own[3], own[2]]]
