"""The training step, and the state that it carries from one step to the next. No run folder and no display."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from random import Random
from time import perf_counter
from typing import Any

from sparring.errors import require
from sparring.judge.python import Judge
from sparring.learn.learner import Learner
from sparring.model.hardware import Hardware
from sparring.model.packing import Row
from sparring.model.policy import Policy
from sparring.model.snapshot import Snapshot
from sparring.ranks import ALONE, Ranks
from sparring.rollout.driver import Driver, Episode, Examiner, Rollout
from sparring.rollout.game import Task
from sparring.rollout.players import Completion, Prompt, Remembering
from sparring.tasks.curriculum import Curriculum, Progress
from sparring.tasks.draw import Draw
from sparring.workflows.credit import Credit, Groups, contested, group
from sparring.workflows.scores import summarise
from sparring.workflows.seating import for_evaluation, seat_players
from sparring.workflows.settings import Experiment


class Trainer:
    def __init__(
        self,
        experiment: Experiment,
        tasks: Sequence[Task],
        judge: Judge,
        ranks: Ranks = ALONE,
        validation: Sequence[Task] = (),
    ) -> None:
        self.settings = settings = experiment.settings
        self.game = experiment.game
        self.tasks, self.validation, self.ranks = tasks, validation[: settings.eval.limit], ranks
        hardware = Hardware.detect(
            settings.hardware, ranks, (seat.device for seat in experiment.seats.values() if seat.device)
        )
        self.policy = Policy(settings.model, settings.policy, hardware, settings.seed)
        self.credit = Credit(settings)
        self.draw = Draw(settings.rollout.idle_weight)
        self.curriculum = Curriculum(self.game.curriculum(tasks), settings.curriculum)
        self.best: dict[str, str] = {}
        """The shortest solution of each train task. A copy, as the store may hold more than a resumed step saw."""
        self._teachable = tasks
        self._max_tokens = max(seat.max_tokens for seat in experiment.seats.values() if seat.player == "policy")
        wanted = any(seat.player == "snapshot" for seat in experiment.seats.values())
        self.snapshot = Snapshot(self.policy) if wanted else None
        self.players = players = seat_players(
            experiment.seats, self.policy, settings.model, self.game.scripts, self.snapshot
        )
        if tasks:  # evaluation has none, and keeps the learner's memory
            self.learner = Learner(
                self.policy, settings.learn, ranks, settings.ppo if settings.algorithm == "ppo" else None
            )
        if settings.hardware.sampler == "vllm":
            _ = self.policy.sampler  # all ranks must start it together, also one whose share of the work is empty
        self._driver = Driver(self.game, players, judge, experiment.learners, ranks=ranks)
        self._seats = {name: str(asdict(replace(seat, device=None))) for name, seat in experiment.seats.items()}
        self._memories = {seat: player for seat, player in players.items() if isinstance(player, Remembering)}

    def step(self, step: int) -> tuple[dict[str, float], Rollout]:
        started, seed = perf_counter(), f"{self.settings.seed}/{step}"
        settings, random = self.settings.rollout, Random(seed)
        tasks = [
            task
            for pool, count in self.curriculum.shares(settings.tasks)
            for task in self.draw.choose([(task.id, task) for task in pool], count, random)
        ]
        rollout = self._driver.play(tasks, settings.group_size, seed, learning=True, best=self.best)
        played = perf_counter()
        progress = self._keep_progress(rollout.episodes)
        groups = group(rollout.episodes)
        batch = self.credit.assign(groups)
        learned = self.learner.update(batch, step, self._replay(random)) if batch else {}
        if self.snapshot and step % settings.snapshot_every == 0:
            self.snapshot.take()
        ties = self._reweigh(tasks, rollout.episodes, groups)
        baselines = {f"{seat}_baseline": baseline for seat, baseline in self.credit.baselines.items()}
        times = {f"{name}_seconds": seconds for name, seconds in rollout.seconds.items()}
        times |= {"learner_seconds": perf_counter() - played, "seconds": perf_counter() - started}
        scores = summarise(rollout) if rollout.episodes else {"episodes": 0.0, "skipped": len(rollout.skipped)}
        return scores | learned | ties | progress | baselines | times, rollout

    def _keep_progress(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Keeps the shortest solutions, and tells the curriculum how the step went."""
        for episode in episodes:
            if found := episode.outcome.solution:
                self.best[episode.task.id] = min(self.best.get(episode.task.id, found), found, key=byte_count)
        rung = {"rung": self.curriculum.progress.rung + 1} if len(self.curriculum.rungs) > 1 else {}
        self.curriculum.record((episode.task, bool(episode.outcome.success)) for episode in episodes)
        return rung | ({"solved_tasks": len(self.best)} if self.best else {})

    def _replay(self, random: Random) -> list[Row]:
        solved = [task for task in self.tasks if task.id in self.best]
        chosen = random.sample(solved, min(self.settings.rollout.replay, len(solved)))
        return [row for task in chosen for row in self._lessons(task)]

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
        settings, random = self.settings.warm_start, Random(f"{self.settings.seed}/warm start/{step}")
        tasks = random.sample(self._teachable, min(settings.tasks, len(self._teachable)))
        rows = [row for task in tasks for row in self._teaching(task, random)]
        metrics = self.learner.imitate(rows, settings.learning_rate * (1 - (step - 1) / settings.steps))
        if self.snapshot:
            self.snapshot.take()
        return metrics

    def begin(self) -> None:
        """After the warm start, and before the first step."""
        self.learner.begin()

    def adopt(self, stored: Mapping[str, str]) -> int:
        """Takes the solutions that a run begins with, by task id. Returns how many of them can be imitated."""
        self.best = dict(stored)
        if self.settings.warm_start.steps:
            self._teachable = [task for task in self.tasks if self._teaching(task, Random(0))]
            require(
                self._teachable,
                "the warm start has no demonstration or stored solution of a train task that fits the model's context; "
                "give a --store with some, or --warm_start.steps 0",
            )
        return sum(bool(self._lessons(task)) for task in self.tasks)

    def _teaching(self, task: Task, random: Random) -> list[Row]:
        return self._rows(self.game.demonstrations(task, random)) + self._lessons(task)

    def _lessons(self, task: Task) -> list[Row]:
        """Its best solution, unless the policy would be cut off while writing it."""
        rows = self._rows(self.game.lessons(task, self.best[task.id])) if task.id in self.best else []
        return [row for row in rows if len(row.completion) - 1 <= self._max_tokens]

    def _rows(self, lessons: Iterable[tuple[Prompt, str]]) -> list[Row]:
        chat = self.policy.chat
        rows = [Row(chat.prompt(p.messages, p.opening), (*chat.encode(text), chat.end_of_turn)) for p, text in lessons]
        return [row for row in rows if len(row.prompt) + len(row.completion) <= chat.context]

    def examiner(self, samples: int = 1) -> Examiner:
        """For the weights as they are now. With one sample, the policy is greedy."""
        players = for_evaluation(self.players, greedy=samples == 1)
        return Examiner(replace(self._driver, players=players), f"{self.settings.seed}/eval", samples)

    def validate(self) -> Rollout:
        return self.examiner().play(self.validation)

    @property
    def saved_bytes(self) -> int:
        """About what `save` writes: the weights, AdamW's two moments, and any reference and snapshot."""
        trained = sum(weight.nbytes for weight in self.policy.weights.values())
        whole = sum(weight.nbytes for weight in self.policy.network.model.parameters())
        copies = 2 + bool(self.policy.reference) + bool(self.snapshot)
        return int(trained * copies + (whole if self.settings.policy.method == "full" else trained))

    def save(self, folder: Path) -> None:
        self.learner.save(folder)
        if self.snapshot:
            self.snapshot.save(folder)

    def load(self, folder: Path, *, learning: bool) -> None:
        (self.learner if learning else self.policy).load(folder)
        if self.snapshot:
            self.snapshot.load(folder)

    def state(self) -> dict[str, Any]:
        """As JSON data. In bf16 an answer can depend on its batch, so an exact resume needs the remembered ones."""
        answers = {
            seat: [(key, answer.text, answer.cut_off) for key, answer in memory.answers.items()]
            for seat, memory in self._memories.items()
        }
        progress = {"task_weights": self.draw.weights, "curriculum": vars(self.curriculum.progress), "best": self.best}
        return progress | {"answers": answers, "seats": self._seats, "seat_baselines": self.credit.baselines}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.draw.weights = state["task_weights"]
        self.curriculum.restore(Progress(**state.get("curriculum", {})))
        self.best = state.get("best", {})
        if self.settings.algorithm == "spiral":
            self.credit.baselines = state.get("seat_baselines", {})
        for seat, memory in self._memories.items():
            if state.get("seats", self._seats).get(seat) == self._seats[seat]:  # else config.yaml has been edited
                memory.answers.update((key, Completion(text, cut)) for key, text, cut in state["answers"].get(seat, ()))


def byte_count(text: str) -> int:
    return len(text.encode())
