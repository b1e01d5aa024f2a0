"""Did a protocol emerge? Sets `compress` messages beside others that need no training, and follows them over a run."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from random import Random
from typing import Any

from python_minifier import minify

from sparring.games.compress import statement, words
from sparring.rollout.driver import Examiner, Rollout
from sparring.runs.folder import EPISODES, RunFolder
from sparring.tasks.python import PythonTask
from sparring.workflows import display
from sparring.workflows.scores import Scores, by_task, levels, means, paired_changes

FOLLOWED_TASKS = 3
SHOWN_STAGES = 8
LENGTHS = ("message_tokens", "message_bytes")
OVERLAPS = ("from_task_share", "from_code_share")


def control_messages(sent: Mapping[PythonTask, str], count: Callable[[str], int]) -> dict[str, dict[str, str]]:
    """By control and task id. `sent` holds the encoder's messages, and `count` is the decoder's count of tokens."""
    ring = Random(0).sample(list(sent), len(sent))
    others = dict(zip(ring, ring[1:] + ring[:1], strict=True))

    def cut(task: PythonTask) -> str:
        text = statement(task)
        return text[
            : bisect_right(range(1, len(text) + 1), count(sent[task]), key=lambda end: count(text[:end].strip()))
        ]

    controls: dict[str, Callable[[PythonTask], str]] = {
        "empty message": lambda task: "",
        "another task's message": lambda task: sent[others[task]],
        "function's name": lambda task: task.tests.entry,
        "description, cut to length": cut,
        "full description": statement,
        "minified reference": lambda task: minify(task.reference, constant_folding=False),  # folding would run code
        "reference": lambda task: task.reference,
    }
    if len(sent) == 1:
        del controls["another task's message"]
    return {name: {task.id: write(task) for task in sent} for name, write in controls.items()}


def play_controls(examiner: Examiner, rollout: Rollout) -> dict[str, Scores]:
    sent: dict[Any, str] = {e.task: e.outcome.shown["message"] for e in reversed(rollout.episodes)}
    scores = {}
    for name, messages in control_messages(sent, examiner.driver.players["decoder"].count_tokens).items():
        display.say(f"Playing the control: {name}")
        scores[name] = by_task(examiner.with_stand_in("encoder", partial(_look_up, messages)).play(list(sent)[::-1]))
    return scores


def _look_up(messages: Mapping[str, str], task: PythonTask, random: Random) -> str:
    return messages[task.id]


def findings(controls: Mapping[str, Scores], stages: Mapping[str, Scores], folder: RunFolder | None) -> dict[str, Any]:
    """Shows the controls and the run's history, and returns them as data."""
    *_, (last, subject) = stages.items()
    rows: dict[str, dict[str, Any]] = {}
    lines = []
    for name, scores in {**controls, **stages}.items():
        own, lead = levels(scores), paired_changes(scores, subject).get("success_rate")
        lengths = {length: own[length].mean for length in LENGTHS if length in own}
        if lengths:  # or else no episode fitted the decoder's context
            passes = own["success_rate"]
            rows[name] = lengths | {"tasks": len(scores), "success_rate": asdict(passes), "lead": lead and asdict(lead)}
            ahead = display.estimate("success_rate", lead, "+") if lead and name != last else ""
            lines.append(
                [name, *(f"{n:.1f}" for n in lengths.values()), display.estimate("success_rate", passes), ahead]
            )
    headings = ["", "tokens", "bytes", "pass rate", f"lead of {last}"]
    display.show_grid("Pass rate against message length", headings, sorted(lines, key=lambda line: float(line[1])))
    return {
        "controls": {name: rows[name] for name in controls if name in rows},
        "history": history(folder) if folder else [],
    }


def history(folder: RunFolder) -> list[dict[str, Any]]:
    """The messages of each of the run's validations."""
    stages: dict[str, list[dict[str, Any]]] = {}
    for row in folder.rows(EPISODES):
        if row["kind"] == "eval" and "shown" in row:
            stages.setdefault(row["stage"], []).append(row)
    rows: list[dict[str, Any]] = [
        {
            "stage": stage,
            **means(episode["metrics"] for episode in episodes),
            "vocabulary": len({word for episode in episodes for word in words(episode["shown"]["message"])}),
            "messages": {episode["task_id"]: episode["shown"]["message"] for episode in episodes[:FOLLOWED_TASKS]},
        }
        for stage, episodes in stages.items()
    ]
    shown = [*rows[:-1][:: 1 + len(rows) // SHOWN_STAGES], *rows[-1:]]
    names = [*LENGTHS, *OVERLAPS, "vocabulary"]
    numbers = ([row["stage"], *(display.number(n, row[n]) if n in row else "" for n in names)] for row in shown)
    display.show_grid("Validation messages over training", ["", *map(display.label, names)], numbers)
    for task in rows[-1]["messages"] if rows else ():
        display.say(f"Task {task}")
        for row in shown:
            display.say(f"  {row['stage']:12}{row['messages'].get(task, '')!r}")
    return rows
