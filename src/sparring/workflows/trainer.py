"""The training step, and the state that it carries from one step to the next. No files and no display."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from time import perf_counter
from typing import Any

from sparring.errors import require
from sparring.judge.python import Judge
from sparring.learn.advantages import group_relative, tied
from sparring.learn.learner import Learner, Trajectory
from sparring.model.hardware import Hardware
from sparring.model.packing import Row
from sparring.model.policy import Policy
from sparring.rollout.driver import Driver, Episode, Rollout
from sparring.rollout.game import Task
from sparring.rollout.players import Completion, Remembering
from sparring.tasks.draw import Draw
from sparring.workflows.scores import summarise
from sparring.workflows.seating import for_evaluation, seat_players
from sparring.workflows.settings import Experiment


class Trainer:
    def __init__(self, experiment: Experiment, tasks: Sequence[Task], judge: Judge) -> None:
        self.settings = settings = experiment.settings
        self.game = experiment.game
        self.tasks = tasks
        self.policy = Policy(settings.model, settings.policy, Hardware.detect(settings.hardware), settings.seed)
        self.learner = Learner(self.policy, settings.learn)
        self.draw = Draw(settings.rollout.idle_weight)
        players = seat_players(experiment.seats, self.policy, settings.model)
        self._driver = Driver(self.game, players, judge)
        self._memories = {seat: player for seat, player in players.items() if isinstance(player, Remembering)}

    def step(self, step: int) -> tuple[dict[str, float], Rollout]:
        started, seed = perf_counter(), f"{self.settings.seed}/{step}"
        tasks = self.draw.choose([(task.id, task) for task in self.tasks], self.settings.rollout.tasks, Random(seed))
        rollout = self._driver.play(tasks, self.settings.rollout.group_size, seed, learning=True)
        played = perf_counter()
        batch, tied_share = self._credit(rollout.episodes, tasks)
        learned = self.learner.update(batch, step) if batch else {}
        times = {f"{name}_seconds": seconds for name, seconds in rollout.seconds.items()}
        times |= {"learner_seconds": perf_counter() - played, "seconds": perf_counter() - started}
        return summarise(rollout) | learned | {"tied_share": tied_share} | times, rollout

    def _credit(self, episodes: Sequence[Episode], tasks: Sequence[Task]) -> tuple[list[Trajectory], float]:
        """Compares each seat's attempts at each task. All of a seat's turns in an episode share its advantage."""
        groups = defaultdict(list)
        for episode in episodes:
            for seat in episode.policy_seats:
                groups[episode.task.id, seat].append(episode)
        rewards = {key: [episode.outcome.rewards[key[1]] for episode in group] for key, group in groups.items()}
        advantages = group_relative(list(rewards.values()), self.settings.learn.scale_rewards)
        batch = [
            Trajectory(Row(tokens.prompt, tokens.completion), tokens.logprobs, tokens.temperature, advantage)
            for ((_, seat), group), group_advantages in zip(groups.items(), advantages, strict=True)
            for episode, advantage in zip(group, group_advantages, strict=True)
            for turn in episode.turns
            if turn.seat == seat and (tokens := turn.completion.tokens)
        ]

        contested = [task_id for (task_id, _), group in rewards.items() if not tied(group)]
        solved = {episode.task.id for episode in episodes if episode.outcome.success}
        for task in tasks:  # shaping unties failures, so a success is asked for too
            self.draw.record(task.id, signal=task.id in contested and task.id in solved)
        return batch, 1 - len(contested) / max(1, len(groups))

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
        return {"task_weights": self.draw.weights, "answers": answers}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.draw.weights = state["task_weights"]
        for seat, memory in self._memories.items():
            memory.answers.update((key, Completion(text, cut)) for key, text, cut in state["answers"].get(seat, ()))
