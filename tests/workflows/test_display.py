from sparring import Outcome
from sparring.rollout.driver import Episode
from sparring.workflows.display import show_episode
from tests.toy import Word


def test_model_output_stays_text_in_the_terminal(capsys):
    shown = {"message": "\x1b[2J[/bold] :smile: \u202e\r\x9b"}
    show_episode(3, Episode(Word("[red]id"), 0, [], Outcome({}, False, {"message_tokens": 7}, shown)))
    printed = capsys.readouterr().err
    assert r"\x1b[2J[/bold] :smile: \u202e\r\x9b" in printed
    assert "[red]id" in printed and "message tokens 7" in printed
