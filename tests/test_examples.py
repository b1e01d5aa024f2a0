import ast
import sys
from pathlib import Path

import pytest

import sparring
from sparring.cli import main
from sparring.games import find_game
from sparring.rollout.driver import Driver
from sparring.rollout.players import ScriptPlayer
from sparring.workflows.scores import pooled
from tests.scripted import Scripted
from tests.workflows.test_train import read

ROOT = Path(__file__).parents[1]
KUHN = find_game(f"{ROOT}/examples/kuhn_poker.py:KuhnPoker")()
DEALS = KUHN.load_tasks("", 0)


def test_examples_use_only_the_public_api():
    for file in (ROOT / "examples").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module == "sparring":
                assert {alias.name for alias in node.names} <= set(sparring.__all__)
            elif isinstance(node, ast.ImportFrom | ast.Import):
                assert getattr(node, "module", node.names[0].name) in sys.stdlib_module_names


@pytest.mark.parametrize(
    ("actions", "first"),
    [("pass pass", -1), ("bet pass", 1), ("bet bet", -2), ("pass bet pass", -1), ("pass bet bet", -2), ("bet hm", 3)],
)
def test_kuhn_poker_pays_a_jack_against_a_queen_by_the_rules(actions, first):
    said = iter(actions.split())
    player = Scripted(lambda prompt: next(said))
    [episode] = (
        Driver(KUHN, dict.fromkeys(KUHN.seats, player), None).play(DEALS.train[:1], 1, "0", learning=True).episodes
    )
    assert episode.outcome.rewards == {"first": first, "second": -first}
    assert "queen" not in player.batches[0][0].prompt.text


def test_kuhn_pokers_equilibrium_has_the_known_value():
    players = dict.fromkeys(KUHN.seats, ScriptPlayer(KUHN.scripts["equilibrium"]))
    rollout = Driver(KUHN, players, None, ("first",)).play(DEALS.train, 1500, "0", learning=True)
    assert pooled(rollout.episodes)["reward"] == pytest.approx(-1 / 18, abs=0.015)


def test_kuhn_poker_trains_from_the_command_line(model, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    flags = "--warm_start.steps 60 --warm_start.learning_rate 0.01 --warm_start.tasks 2 --steps 3 --eval.limit 12"
    command = ["train", "examples/kuhn_poker.py:KuhnPoker", "--model", model, "--out", str(tmp_path / "run")]
    assert main([*command, *flags.split(), "--policy.method", "full"]) == 0
    rows = read(tmp_path / "run")
    assert rows[0]["foul_rate"] > 0.5 and rows[-1]["foul_rate"] == 0
    assert rows[-2]["first_baseline"] == pytest.approx(-rows[-2]["second_baseline"], abs=0.5) and rows[-2]["grad_norm"]
    assert "second_vs_equilibrium/reward" in rows[-1]
