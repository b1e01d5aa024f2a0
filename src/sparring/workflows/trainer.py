"""The training step, and the state that it carries from one step to the next. No files and no display."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from time import perf_counter
from typing import Any

from sparring.errors import require
from sparring.judge.python import Judge
from sparring.learn.learner import Learner
from sparring.model.hardware import Hardware
from sparring.model.packing import Row
from sparring.model.policy import Policy
from sparring.rollout.driver import Driver, Episode, Rollout
from sparring.rollout.game import Task
from sparring.rollout.players import Completion, Remembering
from sparring.tasks.draw import Draw
from sparring.workflows.credit import Credit, Groups, contested, group
from sparring.workflows.scores import summarise
from sparring.workflows.seating import for_evaluation, seat_players
from sparring.workflows.settings import Experiment


class Trainer:
    def __init__(self, experiment: Experiment, tasks: Sequence[Task], judge: Judge) -> None:
        self.settings = settings = experiment.settings
        self.game = experiment.game
        self.tasks = tasks
        self.policy = Policy(settings.model, settings.policy, Hardware.detect(settings.hardware), settings.seed)
        self.learner = Learner(self.policy, settings.learn, ppo=settings.ppo if settings.algorithm == "ppo" else None)
        self.credit = Credit(settings)
        self.draw = Draw(settings.rollout.idle_weight)
        players = seat_players(experiment.seats, self.policy, settings.model)
        self._driver = Driver(self.game, players, judge)
        self._memories = {seat: player for seat, player in players.items() if isinstance(player, Remembering)}

    def step(self, step: int) -> tuple[dict[str, float], Rollout]:
        started, seed = perf_counter(), f"{self.settings.seed}/{step}"
        tasks = self.draw.choose([(task.id, task) for task in self.tasks], self.settings.rollout.tasks, Random(seed))
        rollout = self._driver.play(tasks, self.settings.rollout.group_size, seed, learning=True)
        played = perf_counter()
        groups = group(rollout.episodes)
        batch = self.credit.assign(groups)
        learned = self.learner.update(batch, step) if batch else {}
        ties = self._reweigh(tasks, rollout.episodes, groups)
        baselines = {f"{seat}_baseline": baseline for seat, baseline in self.credit.baselines.items()}
        times = {f"{name}_seconds": seconds for name, seconds in rollout.seconds.items()}
        times |= {"learner_seconds": perf_counter() - played, "seconds": perf_counter() - started}
        return summarise(rollout) | learned | ties | baselines | times, rollout

    def _reweigh(self, tasks: Sequence[Task], episodes: Sequence[Episode], groups: Groups) -> dict[str, float]:
        """Tells the draw which tasks gave a signal."""
        if self.settings.rollout.group_size == 1:  # one attempt cannot show that a task has nothing to teach
            self.draw.weights = {}
            return {}
        untied = contested(groups)
        solved = {episode.task.id for episode in episodes if episode.outcome.success}
        for task in tasks:  # shaping unties failures, so a success is asked for too
            self.draw.record(task.id, signal=task.id in untied and task.id in solved)
        return {"tied_share": 1 - len(untied) / max(1, len(groups))}

    def warm_start_step(self, step: int) -> dict[str, float]:
        settings, chat = self.settings.warm_start, self.policy.chat
        random = Random(f"{self.settings.seed}/warm start/{step}")
        rows = [
            Row(chat.prompt(prompt.messages, prompt.opening), (*chat.encode(answer), chat.end_of_turn))
            for task in random.sample(self.tasks, min(settings.tasks, len(self.tasks)))
            for prompt, answer in self.game.demonstrations(task, random)
        ]
        rows = [row for row in rows if len(row.prompt) + len(row.completion) <= chat.context]
        require(rows, "warm_start.steps is set, but the game gives no demonstrations that fit the model's context")
        return self.learner.imitate(rows, settings.learning_rate * (1 - (step - 1) / settings.steps))

    def evaluate(self, tasks: Sequence[Task]) -> Rollout:
        driver = replace(self._driver, players=for_evaluation(self._driver.players))
        return driver.play(tasks, 1, f"{self.settings.seed}/eval", learning=False)

    def state(self) -> dict[str, Any]:
        """As JSON data. In bf16 an answer can depend on its batch, so an exact resume needs the remembered ones."""
        answers = {
            seat: [(key, answer.text, answer.cut_off) for key, answer in memory.answers.items()]
            for seat, memory in self._memories.items()
        }
        return {"task_weights": self.draw.weights, "answers": answers, "seat_baselines": self.credit.baselines}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.draw.weights = state["task_weights"]
        if self.settings.algorithm == "spiral":
            self.credit.baselines = state.get("seat_baselines", {})
        for seat, memory in self._memories.items():
            memory.answers.update((key, Completion(text, cut)) for key, text, cut in state["answers"].get(seat, ()))
