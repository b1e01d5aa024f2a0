from collections import Counter
from fractions import Fraction
from functools import cache
from random import Random

import pytest

import sparring
from sparring.games.tictactoe import Board, Match, TicTacToe, any_move, best_move, payoffs
from sparring.rollout.driver import Driver, Examiner
from sparring.rollout.players import ScriptPlayer
from sparring.workflows.scores import pooled
from tests.scripted import Scripted
from tests.workflows.test_train import read

MAGIC_SQUARE = dict(zip("abcdefghi", (2, 7, 6, 9, 5, 1, 4, 3, 8), strict=True))


def reachable():
    seen, pending = {Board()}, [Board()]
    while pending:
        board = pending.pop()
        following = set() if board.over else {board.after(move) for move in board.free} - seen
        seen |= following
        pending += following
    return seen


def has_line(board, mark):
    """An independent rule: three cells are in a line if their numbers in a magic square sum to 15."""
    own = [number for number, cell in zip(MAGIC_SQUARE.values(), board.cells, strict=True) if cell == mark]
    return any(a + b + c == 15 for a in own for b in own for c in own if a < b < c)


def play(*answers, learners=("X", "O"), learning=False):
    moves = iter(answers)
    player = Scripted(lambda prompt: next(moves), learns=True)
    driver = Driver(TicTacToe(), {"X": player, "O": player}, None, learners)
    return driver.play([Match("0")], 1, "0", learning=learning).episodes[0].outcome


def test_rewards_sum_to_zero_in_all_5478_positions():
    boards = reachable()
    assert len(boards) == 5478
    for board in boards:
        rewards = payoffs(board.winner)
        assert sum(rewards.values()) == 0
        assert rewards["X"] == has_line(board, "X") - has_line(board, "O")
    assert Counter(board.winner for board in boards if board.over) == {"X": 626, "O": 316, None: 16}


def test_a_win_with_the_last_cell_is_a_win():
    outcome = play(*"abcdefhgi")
    assert (outcome.rewards, outcome.shown["result"]) == ({"X": 1, "O": -1}, "X won")
    assert play(*"abcedfhgi").rewards == {"X": 0, "O": 0}


@pytest.mark.parametrize("seat", "XO")
def test_minimax_never_loses_whatever_it_meets_and_however_it_breaks_ties(seat):
    class Options:
        choice = staticmethod(list)

    @cache
    def winners(board):
        if board.over:
            return {board.winner}
        moves = best_move(board, Options) if board.mover == seat else board.free
        return set().union(*(winners(board.after(move)) for move in moves))

    assert winners(Board()) == {seat, None}


def test_random_against_random_has_the_known_odds():
    @cache
    def odds(board, winner):
        if board.over:
            return Fraction(board.winner == winner)
        return sum(odds(board.after(move), winner) for move in board.free) / len(board.free)

    assert [round(float(100 * odds(Board(), winner)), 1) for winner in ("X", "O", None)] == [58.5, 28.8, 12.7]
    driver = Driver(TicTacToe(), dict.fromkeys("XO", ScriptPlayer(any_move)), None, ("X", "O"))
    scores = pooled(Examiner(driver, "0").play([Match(str(n)) for n in range(1000)]).episodes)
    assert scores["X_vs_random/win_rate"] == pytest.approx(0.585, abs=0.04)
    assert scores["O_vs_random/win_rate"] == pytest.approx(0.288, abs=0.04)
    assert scores["X_vs_minimax/win_rate"] == scores["O_vs_minimax/win_rate"] == scores["illegal_rate"] == 0


@pytest.mark.parametrize("answer", ["e", "X", "O", "", " j", "ab", "5", "center"])
def test_an_illegal_move_loses_and_is_counted_apart(answer):
    outcome = play(" E.", "a", "b", answer, learners=("O",))
    assert (outcome.rewards, outcome.success) == ({"X": 1, "O": -1}, False)
    assert outcome.metrics == {
        "win_rate": 0,
        "draw_rate": 0,
        "loss_rate": 0,
        "illegal_rate": 1,
        "legal_move_share": 0.5,
    }


def test_results_are_those_of_the_policys_seat():
    assert (
        play(*"adbec", learners=("X",)).metrics["win_rate"] == play(*"adbec", learners=("O",)).metrics["loss_rate"] == 1
    )
    assert "win_rate" not in play(*"adbec").metrics


def test_only_training_games_begin_with_random_moves():
    def first_prompts(learning):
        player = Scripted(lambda prompt: "")
        Driver(TicTacToe(), {"X": player, "O": player}, None, ("X", "O")).play(
            [Match(str(n)) for n in range(50)], 1, "0", learning=learning
        )
        return [ask.state for batch in player.batches for ask in batch]

    assert set(first_prompts(False)) == {Board()}
    assert {len(board.free) for board in first_prompts(True)} == {7, 8, 9}
    assert best_move(Board("XXcOOfghi"), Random(0)) == "c"


def test_it_trains_against_a_script_and_is_evaluated_from_its_own_seat(model, tmp_path):
    flags = ["--seats.O.player=minimax", "--rollout.tasks=4", "--eval.limit=3", "--steps=2"]
    run = sparring.train("tictactoe", model=model, out=tmp_path / "run", flags=flags)
    rows = read(run)
    assert {name.partition("/")[0] for name in rows[-1] if "/" in name} == {"X_vs_random", "X_vs_minimax"}
    assert "X_baseline" in rows[1] and "O_baseline" not in rows[1]
    assert sparring.evaluate(run, split="test", limit=5)[-1]["episodes"] == 10


def test_an_unknown_player_is_named_with_the_choices():
    with pytest.raises(sparring.UsageError, match=r"seats.O.player must be policy .* minimax, not 'perfect'"):
        sparring.train("tictactoe", flags=["--seats.O.player=perfect"])
