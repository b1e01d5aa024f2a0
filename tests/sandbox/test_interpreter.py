import pytest

from sparring.config import Configuration
from sparring.errors import UsageError
from sparring.sandbox import Job, Sandbox, SandboxSettings, Value


def script(folder, text):
    path = folder / "python"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("landlock", [True, False])
def test_programs_run_on_the_chosen_python_even_if_its_command_needs_the_environment(
    contest_python, landlock, tmp_path, monkeypatch
):
    monkeypatch.setenv("CHOSEN", contest_python)
    with Sandbox(SandboxSettings(python=script(tmp_path, 'exec "$CHOSEN" "$@"'), landlock=landlock)) as sandbox:
        (result,) = sandbox.run([Job("import sys", calls=("sys.version_info[:2]",))])
    assert result.values == (Value.of((3, 11)),)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "starts Python"),
        ("exit 1", "starts Python"),
        ("echo hello", "starts Python"),
        ("""echo '["/bin/python", [3, 9]]'""", "3.11 or later, not 3.9"),
    ],
)
def test_a_command_that_is_no_usable_python_is_refused(tmp_path, text, complaint):
    with pytest.raises(UsageError, match=complaint):
        Sandbox(SandboxSettings(python=script(tmp_path, text) if text else str(tmp_path / "missing")))


def test_a_path_may_begin_with_a_tilde_and_a_run_keeps_it_whole(contest_python, tmp_path, monkeypatch):
    path = script(tmp_path, f'exec {contest_python} "$@"')
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert Sandbox(SandboxSettings(python="~/python")).python == Sandbox(SandboxSettings(python="./python")).python
    configuration = Configuration("golf")
    configuration.add_flags(["--sandbox.python=./python"])
    assert configuration.experiment().settings.sandbox.python == path
