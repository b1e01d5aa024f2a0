"""Golf through the commands, with a tiny model that a warm start teaches one program."""

import json
import shutil
from random import Random
from statistics import fmean

import pytest

import sparring
from sparring.cli import main
from sparring.runs.store import Store
from sparring.tasks.grids import load_grid_tasks, read_grid_tasks
from sparring.tasks.submission import read_solutions
from tests.workflows.test_train import assert_same_run, read

PROGRAM = b"p=lambda g:g[::-1] "
SETTINGS = {
    "rules": {"starter": False, "instruction": "Golf.", "summary": False, "rungs": 2, "shorten": 0.5},
    "seats": {"golfer": {"max_tokens": 28, "temperature": 0.7}},
    "policy": {"method": "full"},
    "warm_start": {"steps": 60, "tasks": 2, "learning_rate": 0.005},
    "rollout": {"tasks": 4, "group_size": 2, "replay": 2},
    "curriculum": {"window": 12, "threshold": 0.25},
    "show": {"every": 1, "count": 0},
    "hardware": {"device": "cpu", "precision": "fp32"},
    "checkpoint": {"every": 1, "keep": 9},
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """Twelve tasks that all turn the grid upside down."""
    folder, random = tmp_path_factory.mktemp("tasks"), Random(0)
    for number in range(1, 13):
        grids = [[random.choices(range(10), k=1 + number // 6) for _ in range(2)] for _ in range(6)]
        pairs = [{"input": grid, "output": grid[::-1]} for grid in grids]
        (folder / f"task{number:03}.json").write_text(json.dumps({"train": pairs[:1], "test": pairs[1:]}))
    return folder


@pytest.fixture(scope="module")
def seeded_store(tasks, tmp_path_factory):
    """With a user's solutions for three train tasks and the validation task."""
    folder, splits = tmp_path_factory.mktemp("own"), load_grid_tasks(str(tasks), 0)
    for task in splits.train[:3] + splits.validation:
        (folder / f"{task.id}.py").write_bytes(PROGRAM)
    assert main(["judge", "golf", str(folder), "--tasks", str(tasks), "--store", str(folder / "own.sqlite")]) == 0
    return folder / "own.sqlite"


@pytest.fixture(scope="module")
def run(model, tasks, seeded_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("golf")
    store = shutil.copy(seeded_store, folder / "store.sqlite")
    return sparring.train("golf", model=model, tasks=tasks, store=store, out=folder / "run", steps=6, **SETTINGS)


def test_a_warm_start_from_the_store_gets_training_off_zero(run):
    untrained, warm, _ = read(run, kind="eval")
    rows = read(run, kind="train")
    assert (untrained["success_rate"], warm["success_rate"]) == (0, 1)
    assert all(name in row for row in rows for name in ("value_loss", "kl", "replay_loss"))
    assert rows[-1]["solved_tasks"] > 3 and (rows[0]["rung"], rows[-1]["rung"]) == (1, 2)


def test_every_verified_program_is_in_the_store(run, tasks):
    store, by_id = Store(run.parent / "store.sqlite"), read_grid_tasks(str(tasks))
    found = [(row["task_id"], row["solution"]) for row in read(run, "episodes.jsonl") if row["solution"]]
    assert len({task_id for task_id, _ in found}) > 4
    assert all(code.encode() in [s.source for s in store.right(by_id[task_id].digest)] for task_id, code in found)


def test_held_out_tasks_never_train_nor_see_a_stored_solution(run, tasks):
    splits = load_grid_tasks(str(tasks), 0)
    trained = {row["task_id"] for row in read(run, "episodes.jsonl", "train")}
    replayable = json.loads((run / "checkpoints/step-000006/state.json").read_text())["trainer"]["best"]
    assert trained | set(replayable) <= {task.id for task in splits.train}
    shortening = {row["kind"] for row in read(run, "episodes.jsonl") if "to shorten" in row["shown"]}
    assert shortening == {"train"}


def test_the_log_has_each_steps_mean_reward_and_each_tasks_success(run):
    for row in read(run, kind="train"):
        episodes = [episode for episode in read(run, "episodes.jsonl", "train") if episode["step"] == row["step"]]
        assert row["reward"] == pytest.approx(sum(e["rewards"]["golfer"] for e in episodes) / len(episodes))
        assert row["success_by_task"] == {
            task_id: fmean(e["success"] for e in episodes if e["task_id"] == task_id)
            for task_id in {episode["task_id"] for episode in episodes}
        }


@pytest.mark.parametrize("reached", [1, 4])
def test_a_resumed_run_equals_an_unbroken_one_though_the_store_has_grown(run, tmp_path, reached):
    broken = shutil.copytree(run, tmp_path / "run")
    for step in range(reached + 1, 7):
        shutil.rmtree(broken / f"checkpoints/step-{step:06}")
    assert_same_run(run, sparring.resume(broken))


@pytest.mark.parametrize("algorithm", ["grpo", "spiral"])
def test_golf_trains_on_the_starter_set_with_any_algorithm(model, tmp_path, algorithm):
    flags = "--steps 1 --warm_start.steps 1 --rollout.tasks 2 --eval.limit 2 --seats.golfer.max_tokens 4"
    assert (
        main(["train", "golf", "--model", model, "--out", str(tmp_path), "--algorithm", algorithm, *flags.split()]) == 0
    )
    assert "value_loss" not in read(tmp_path, kind="train")[0]


def test_a_trained_run_solves_tasks_that_the_untrained_model_does_not(run, model, tasks, tmp_path):
    cold = sparring.solve("golf", model=model, tasks=tasks, out=tmp_path / "cold.zip", samples=2, **SETTINGS)
    rows = sparring.solve(run, store=tmp_path / "new.sqlite", out=tmp_path / "warm.zip", temperature=0)
    assert not any(row["passed"] for row in cold)
    assert read_solutions(tmp_path / "warm.zip") == {f"task{n:03}": PROGRAM.strip() for n in range(1, 13)}
    assert sum(row["score"] for row in rows) == 12 * (2500 - 18)


def test_greedy_solving_and_sampling_write_different_programs(model, tasks, tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr("sparring.games.golf.fenced_code", lambda text, cut_off: written.append(text) or "")
    for temperature in (0, 1):
        options = {"samples": 3, "limit": 1, "temperature": temperature, "out": tmp_path / "out.zip"}
        sparring.solve("golf", model=model, tasks=tasks, **options, **SETTINGS)
    assert len(written) == len(set(written)) == 1 + 3


def test_a_warm_start_with_nothing_to_imitate_is_refused_before_the_run_begins(model, tasks, seeded_store, tmp_path):
    short = {"seats": {"golfer": {"max_tokens": 5}}, "store": shutil.copy(seeded_store, tmp_path / "store")}
    for settings in (SETTINGS, SETTINGS | short):
        with pytest.raises(sparring.UsageError, match="--store"):
            sparring.train("golf", model=model, tasks=tasks, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
