import asyncio
from dataclasses import dataclass

import pytest

from sparring import Outcome, Prompt, UsageError
from sparring.rollout import players
from sparring.rollout.driver import Driver
from sparring.rollout.players import Ask, PromptTooLong, Remembering
from tests.scripted import Scripted
from tests.toy import Word


@dataclass
class Rules:
    play: object


async def countdown(task, table):
    for turn in range(int(task.id)):
        await table.ask("a", f"{task.id}.{turn}")
    return Outcome({"a": table.random.random()}, True)


def play(rules, player, ids, attempts=1, seed="0"):
    return Driver(Rules(rules), {"a": player}, None).play([Word(i) for i in ids], attempts, seed, learning=True)


def test_episodes_advance_in_lockstep_and_return_in_order():
    player = Scripted(lambda prompt: prompt.text + "!")
    episodes = play(countdown, player, "312").episodes
    asked = [[ask.prompt.text for ask in batch] for batch in player.batches]
    assert asked == [["3.0", "1.0", "2.0"], ["3.1", "2.1"], ["3.2"]]
    heard = [[turn.completion.text for turn in episode.turns] for episode in episodes]
    assert heard == [["3.0!", "3.1!", "3.2!"], ["1.0!"], ["2.0!", "2.1!"]]


def test_chance_follows_from_seed_task_attempt_and_turn_alone():
    def chance(ids, seed="0"):
        player = Scripted(lambda prompt: "")
        episodes = play(countdown, player, ids, attempts=2, seed=seed).episodes
        seeds = [ask.seed for batch in player.batches for ask in batch if ask.prompt.text[0] == "3"]
        return seeds + [episode.outcome.rewards["a"] for episode in episodes if episode.task.id == "3"]

    assert chance("3") == chance("2431")
    assert len({*chance("3"), *chance("3", seed="1")}) == 16


def test_an_episode_whose_prompt_does_not_fit_is_skipped_and_counted():
    player = Scripted(lambda prompt: PromptTooLong("too long") if prompt.text == "2.1" else "")
    rollout = play(countdown, player, "123")
    assert [episode.task.id for episode in rollout.episodes] == ["1", "3"]
    assert rollout.skipped == {("2", 0): "too long"}


@pytest.mark.parametrize(
    ("outcome", "message"),
    [(None, "must return an Outcome"), (Outcome({}, True), "finite"), (Outcome({"a": float("nan")}, True), "finite")],
)
def test_a_wrong_outcome_is_named(outcome, message):
    async def rules(task, table):
        await table.ask("a", "")
        return outcome

    with pytest.raises(UsageError, match=message):
        play(rules, Scripted(lambda prompt: "", learns=True), "1")


def test_a_game_may_await_only_the_table():
    with pytest.raises(UsageError, match="only the table"):
        play(lambda task, table: asyncio.sleep(0), None, "12")


def test_answers_are_remembered_by_prompt_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(players, "REMEMBERED_ANSWERS", 3)
    player = Scripted(lambda prompt: prompt.text.upper())
    memory = Remembering(player)
    for texts in ("aaba", "bca", "d", "acdb"):
        assert "".join(reply.text for reply in memory.answer([Ask(Prompt(text), 0) for text in texts])) == texts.upper()
    assert ["".join(ask.prompt.text for ask in batch) for batch in player.batches] == ["ab", "c", "d", "b"]
