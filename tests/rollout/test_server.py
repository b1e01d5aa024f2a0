"""A server in a frozen seat."""

import json
import time

import pytest

import sparring
from sparring import Prompt, Seat, UsageError
from sparring.games.predict import guess, question
from sparring.games.tictactoe import move_in
from sparring.rollout import server as client
from sparring.rollout.players import Ask
from tests.chat_server import serving

DOUBLE = "Here you are:\n```python\nprint('demo')\ndef double(x):\n    return 2 * x\n```\nIt doubles."
TASK = {
    "code": "def twice(n):\n    return n + n",
    "test_list": ["assert twice(2) == 4"],
}


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch, DOUBLE) as server:
        yield server


def ask(server, prompt):
    return client.ServerPlayer(Seat("frozen", "big", max_tokens=1, server=server.url)).answer([Ask(prompt, 0)])[0]


def test_a_server_decodes_in_training_sees_no_task_and_is_asked_each_message_once(server, model, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARRING_SERVER_KEY", "own-secret")
    rows = [
        TASK | {"task_id": n, "text": f"Double {n} things.", "split": "train" if n else "validation"} for n in range(3)
    ]
    (tasks := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    seats = {"encoder": {"max_tokens": 1}, "decoder": {"server": server.url, "model": "big", "tokenizer": model}}
    run = sparring.train(
        "compress", model=model, tasks=tasks, seats=seats, steps=2, out=tmp_path / "run", show={"every": 1}
    )
    episodes = [row for row in map(json.loads, (run / "episodes.jsonl").open()) if row["kind"] == "train"]
    sent = [row for row in episodes if row["shown"]["message"]]
    assert len(sent) > 20 and all(row["success"] for row in sent)
    assert all(row["metrics"]["message_tokens"] == row["metrics"]["message_bytes"] for row in sent)  # a token a byte
    assert len(server.seen) <= len({row["shown"]["message"] for row in sent}) + 2  # and one in each validation
    assert {(r["model"], r["temperature"], r["key"]) for r in server.seen} == {("big", 0, "Bearer own-secret")}
    assert "Double" not in str(server.seen)
    assert not any(b"own-secret" in file.read_bytes() for file in run.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "answer",
    [
        "1\n 2",
        "It prints:\n1\n 2",
        "It prints: ```\n1\n 2\n```\nbecause of x",
        "Sure. It prints: ```1\n 2```",
        "It prints:\n```\n1\n 2\n```\nsince\n```python\nx\n```",
        "It prints:\n```\n1\n 2\n```",
        "```text\n1\n 2\n```\nDone.",
        "```python\nprint(x)\n```\ngives\n```\n1\n 2",
    ],
)
def test_a_prediction_is_read_however_the_server_frames_it(server, answer):
    server.reply = lambda body: (200, answer)
    assert guess(ask(server, question("print(x)"))) == "1\n 2"


def test_an_opening_is_asked_for_given_room_and_taken_off(server):
    server.reply = lambda body: (200, "\nX takes cell 5. It blocks 9.")
    assert move_in(ask(server, Prompt("board", opening="X takes cell", stop=("\n", "."))).text) == "5"
    [request] = server.seen
    assert request["messages"][-1]["content"].endswith("X takes cell") and request["max_tokens"] > len("X takes cell")


def test_a_silent_server_is_given_up_after_bounded_retries(server, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.1)
    server.reply = lambda body: time.sleep(1) or (200, "late")
    server.handle_error = lambda *_: None
    with pytest.raises(UsageError, match="timed out"):
        ask(server, Prompt("hello"))
    server.server_close()
    assert len(server.seen) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seats.decoder.server=127.0.0.1:1"], "must be an http"),
        (["--seats.decoder.server=http://me:secret@127.0.0.1:1"], "give its key in SPARRING_SERVER_KEY"),
        (["--seats.decoder.tokenizer=null"], "tokenizer must name"),
        (["--seats.decoder.model=null"], "must name the model on the server"),
        (["--seats.decoder.quantize=nf4"], "cannot be set for a server"),
        (["--game.shaping=likelihood"], "cannot give likelihoods"),
        (["--seats.encoder.device=cpu"], "device is for frozen players"),
    ],
)
def test_what_a_server_cannot_do_is_refused_before_anything_loads(flags, message):
    with pytest.raises(UsageError, match=message) as refusal:
        sparring.train(
            "compress", flags=["--seats.decoder.server=http://127.0.0.1:1", "--seats.decoder.tokenizer=t", *flags]
        )
    assert "secret" not in str(refusal.value)
