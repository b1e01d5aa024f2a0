from dataclasses import dataclass
from itertools import combinations, cycle

import pytest

import sparring
from sparring.games.predict import Predict
from sparring.rollout.driver import Driver
from sparring.tasks.prediction import Quiz, Topic
from sparring.workflows.credit import Credit, group
from sparring.workflows.scores import pooled
from sparring.workflows.settings import Settings
from tests.scripted import Scripted
from tests.workflows.test_train import read

TOPIC = Topic("t", "zq feature", "zq subject")


def play(judge, programs, guesses, tasks=(TOPIC,), learners=("writer",), **rules):
    written, said = cycle(programs), cycle(guesses)
    players = {
        "writer": Scripted(lambda prompt: next(written), learns=True),
        "predictor": Scripted(lambda prompt: next(said), learns="predictor" in learners),
    }
    rollout = Driver(Predict(**rules), players, judge, learners).play(tasks, len(programs), "0", learning=True)
    return rollout.episodes, players["predictor"]


@pytest.mark.parametrize(("prediction", "reward"), [("42", -1), (" 42 \n", -1), ("41", 1), ("42.0", 1), ("", 1)])
def test_the_writer_wins_what_the_predictor_loses(judge, prediction, reward):
    [episode], _ = play(judge, ["print(6 * 7, end='  \\n\\n')"], [prediction])
    assert episode.outcome.rewards == {"writer": reward, "predictor": [-reward]}
    assert episode.outcome.success is (reward == 1)


def test_no_small_set_wins_by_its_order(judge):
    programs = [f"print({{{a!r}, {b!r}}})" for a, b in combinations(["apple", "cat", *"bdefghij"], 2)]
    episodes, _ = play(judge, [*programs, "print(sorted({'b', 'a'}))"], ["?"])
    assert [episode.outcome.metrics["valid_share"] for episode in episodes] == [0] * 45 + [1]


def test_the_predictor_sees_the_code_alone_without_comments(judge):
    _, predictor = play(judge, ["print(6*7)  # zq: it prints 41"], ["42"])
    [[ask]] = predictor.batches
    assert "print(6 * 7)" in ask.prompt.text
    assert not any(secret in repr((ask.prompt, ask.state)) for secret in ("zq", "41", "42"))


@pytest.mark.parametrize("reward", ["adversarial", "frontier"])
@pytest.mark.parametrize(
    "program",
    [
        "",
        "x = 1",
        "print('  ')",
        "print(1",
        "print(1)\nprint(x)",
        "print('a' * 61)",
        "print('a\\u200b')",
        "print('a\\x08b')",
        "print('`' * 3)",
        "import time\nprint(int(time.time() / 60))",
        "import \uff54ime\nprint(1)",
        "print(()._\uff3fclass__)",
        "x = 0x" + "f" * 5000,
    ],
    ids=lambda program: ascii(program[:30]),
)
def test_an_invalid_program_loses_without_a_prediction(judge, program, reward):
    [episode], predictor = play(judge, [program], ["wrong"], reward=reward)
    assert (episode.outcome.rewards, episode.outcome.metrics["valid_share"]) == ({"writer": -1}, 0)
    assert not predictor.batches


@pytest.mark.parametrize(("predictions", "reward"), [("1111", 0), ("1222", 0.75), ("1122", 0.5), ("2222", 0)])
def test_the_frontier_pays_for_what_is_hard_and_not_for_what_is_impossible(judge, predictions, reward):
    [episode], predictor = play(judge, ["print(1)"], predictions, reward="frontier", predictions=4)
    assert episode.outcome.rewards["writer"] == reward
    [asks] = predictor.batches
    assert len({ask.seed for ask in asks}) == 4


def test_a_learning_predictor_is_paid_for_each_prediction_against_those_of_the_same_program(judge):
    both = ("writer", "predictor")
    episodes, _ = play(judge, ["print(1)", "print(2)"], "12" + "22", learners=both, reward="frontier", predictions=2)
    advantages = [t.advantage for t in Credit(Settings()).assign(group(episodes))]
    assert advantages == pytest.approx([1, -1, 1, -1, 0, 0], abs=1e-3)


def test_shares_of_valid_and_repeated_programs_are_logged_and_a_quiz_stays_out_of_them(judge):
    programs = ["print(1)", "print( 1 ) # again", "print(2)", "print("]
    episodes, _ = play(judge, programs, ["1"], tasks=[TOPIC, Quiz("q", "print(3 - 2)", "1")])
    assert pooled(episodes) == pytest.approx(
        {
            "reward": -0.5,
            "success_rate": 0.25,
            "valid_share": 0.75,
            "repeated_share": 0.25,
            "predicted_rate": 2 / 3,
            "quiz_rate": 1,
        }
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--game.reward=frontier", "--seats.predictor.temperature=0"], "temperature above 0"),
        (["--seats.predictor.max_tokens=8"], "win by its length"),
        (["--game.interpreters=1"], "from 2 to 16"),
    ],
)
def test_settings_under_which_the_writer_could_not_lose_or_win_are_refused(flags, message):
    with pytest.raises(sparring.UsageError, match=message):
        sparring.train("predict", flags=flags)


@dataclass(frozen=True)
class Dictated(Predict):
    """A random model writes no valid program, so its text becomes a string."""

    async def try_out(self, written, table):
        return await super().try_out(f"print(len({written!a}))", table)


@pytest.mark.parametrize("player", ["frozen", "snapshot", "policy"])
def test_it_trains_with_each_kind_of_predictor(model, tmp_path, player):
    seats = {"writer": {"max_tokens": 4}, "predictor": {"player": player, "max_tokens": 4}}
    settings = {"steps": 1, "eval": {"limit": 4}, "rollout": {"tasks": 2}, "rules": {"max_output": 2}, "seats": seats}
    _, step, last = read(sparring.train(f"{__file__}:Dictated", model=model, out=tmp_path / "run", **settings))
    assert (step["valid_share"], last["quiz_rate"], last["episodes"]) == (1, 0, 4)
    assert step["predicted_rate"] < 0.5 and step["predictor_seconds"] > 0
    assert ("predictor_reward" in step) is (player == "policy")
