import json
import re
import subprocess
import sys

import pytest

from sparring.cli import main
from sparring.config import PRESETS, Configuration
from tests import toy


def configure(monkeypatch, *arguments):
    """The experiment that a command line would train."""

    def stop(experiment):
        raise StopIteration(experiment)

    monkeypatch.setattr("sparring.api.training.load_tasks", stop)
    with pytest.raises(StopIteration) as stopped:
        main(["train", *map(str, arguments)])
    return stopped.value.value


def test_later_layers_win_whatever_the_order_of_the_flags(monkeypatch, tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("steps: 3\nseed: 3\nlearn:\n  learning_rate: 3e-3\n  clip: 0.3\ngame: {max_ratio: null}\n")
    monkeypatch.setenv("SPARRING_SEED", "4")
    monkeypatch.setenv("SPARRING_LEARN__CLIP", "0.4")
    experiment = configure(monkeypatch, "compress", "--seed", 5, "--config", file, "--preset", "demo")
    settings = experiment.settings
    assert (settings.policy.rank, settings.tasks, settings.steps) == (16, "starter", 3)
    assert (settings.learn.learning_rate, settings.learn.clip, settings.seed) == (3e-3, 0.4, 5)
    assert experiment.game.max_ratio is None
    assert (experiment.seats["decoder"].player, experiment.seats["decoder"].temperature) == ("frozen", 0)


def test_the_version_is_printed(capsys):
    assert main(["--version"]) == 0 and re.fullmatch(r"\d+\.\d+\.\d+\n", capsys.readouterr().out)


def test_the_game_may_follow_the_flags(monkeypatch):
    assert configure(monkeypatch, "--steps", 3, "--preset", "demo", "compress").settings.steps == 3


def test_defaults_are_the_documented_models_and_rewards(monkeypatch):
    experiment = configure(monkeypatch, "compress")
    assert experiment.settings.model == "Qwen/Qwen2.5-Coder-0.5B-Instruct"
    assert experiment.seats["decoder"].model == "Qwen/Qwen2.5-Coder-1.5B-Instruct"
    assert (experiment.game.pass_reward, experiment.game.max_ratio, experiment.game.fail_reward) == (10, 4, -1)


@pytest.mark.parametrize("preset", sorted(file.name.removesuffix(".yaml") for file in (PRESETS / "compress").iterdir()))
def test_a_saved_config_gives_the_same_experiment(monkeypatch, tmp_path, preset):
    flags = ["--game.examples", '[["add: a", "f = 1"]]', "--policy.layers", "[-1]", "--game.max_ratio", "null"]
    experiment = configure(monkeypatch, "compress", "--preset", preset, *flags)
    (tmp_path / "config.yaml").write_text(experiment.to_yaml())
    again = Configuration("compress")
    again.add_file(tmp_path / "config.yaml")
    assert again.experiment() == experiment


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_settings_file_saved_on_windows_reads_the_same(monkeypatch, tmp_path, encoding):
    file = tmp_path / "mine.yaml"
    file.write_bytes("# mine\r\nsteps: 3\r\nlearn:\r\n\r\ngame:\r\n  encoder_instruction: Kürze\r\n".encode(encoding))
    experiment = configure(monkeypatch, "compress", "--config", file)
    assert (experiment.settings.steps, experiment.game.encoder_instruction) == (3, "Kürze")


def test_paths_are_stored_so_that_they_work_from_anywhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tasks.jsonl").touch()
    (tmp_path / "mbpp").touch()
    assert configure(monkeypatch, "compress", "--tasks", "tasks.jsonl").settings.tasks == str(tmp_path / "tasks.jsonl")
    assert configure(monkeypatch, "compress", "--tasks", "mbpp").settings.tasks == "mbpp"
    (tmp_path / "arc").mkdir()
    assert configure(monkeypatch, "golf", "--tasks", "arc").settings.tasks == str(tmp_path / "arc")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train chess", "no game 'chess'"),
        ("train missing.py:Game", "no such file"),
        ("train json:JSONDecoder", "no subclass"),
        ("train compress --preset big", "it has: "),
        ("train compress --config missing.yaml", "missing.yaml: No such file"),
        ("train compress --learn.rate 1", "--learn.rate"),
        ("train compress --learning_rate 1", "did you mean --learn.learning_rate or"),
        ("train compress --rollout.groupsize 1", "did you mean --rollout.group_size?"),
        ("train compress --steps many", "steps"),
        ("train compress --steps -1", "steps must not be negative"),
        ("train compress --learn.learning_rate .inf", "finite"),
        ("train compress --rollout.group_size 1", "rollout: group_size"),
        ("train compress --game.fail_reward 5", "outrank"),
        ("train compress --seats.encoder.top_p 0.9", "bias"),
        ("train compress --seats.encoder.top_k 20", "bias"),
        ("train compress --seats.encoder.player frozen", "no seat"),
        ("train compress --tasks missing.jsonl", "missing.jsonl"),
        ("resume nowhere", "not a run folder"),
        ("eval nowhere", "not a run folder"),
    ],
)
def test_a_mistake_exits_2_with_a_short_message(arguments, message, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert message in err and len(err) < 400 and not out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("stepz: 3", "stepz"),
        ("lern:\n", "lern"),
        ("learn:\n  clip: 0.1\nlearn:\n  beta: 1", "line 3 repeats the key 'learn'"),
        ("learn:\n\tclip: 0.1", "line 2"),
        ("steps=3", "setting: value"),
        ("steps:", "steps"),
        ("#" * 2**21, "at most 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_settings_file_is_named_with_its_cause(tmp_path, capsys, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    assert main(["train", "compress", "--tasks", "missing", "--config", str(tmp_path / "mine.yaml")]) == 2
    err = capsys.readouterr().err
    assert "mine.yaml" in err and message in err


def test_a_misspelt_environment_variable_is_an_error(monkeypatch, capsys):
    monkeypatch.setenv("SPARRING_LEARN__RATE", "1")
    assert main(["train", "compress", "--tasks", "missing"]) == 2
    assert "SPARRING_LEARN__RATE" in capsys.readouterr().err


def test_help_and_mistakes_need_no_torch():
    code = (
        "import sys; from sparring.cli import main; main(['train', 'compress', '--help']);"
        "main(['train', 'compress', '--tasks', 'missing']); sys.exit('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--seats.decoder.temperature" in result.stdout and "LoRA rank" in result.stdout


def test_the_process_ends_quietly_with_its_status_after_exit_handlers_have_run(tmp_path):
    game = tmp_path / "game.py"
    game.write_text(
        "import atexit, importlib.util\n"
        "atexit.register(print, 'tidied')\n"
        "if importlib.util.find_spec('triton'): import triton  # complains of objects that outlast the interpreter\n"
    )
    result = subprocess.run(
        [sys.executable, "-m", "sparring", "train", f"{game}:Missing"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (2, "tidied\n")
    assert result.stderr.startswith("sparring: ") and result.stderr.count("\n") == 1


def test_eval_prints_only_json_on_standard_output(model, tmp_path, capsys):
    assert main(["train", f"{toy.__file__}:Digits", "--model", model, "--steps", "1", "--out", str(tmp_path)]) == 0
    assert main(["eval", str(tmp_path), "--limit", "3", "--json"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(row["stage"], row["episodes"]) for row in rows] == [("untrained", 3), ("step 1", 3)]
