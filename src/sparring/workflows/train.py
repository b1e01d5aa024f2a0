"""`train` and `resume`: the loop around the training step, with its validation, logs and checkpoints."""

import gc
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from time import perf_counter
from typing import Any

from sparring.errors import Diverged, require
from sparring.model.memory import peak_memory_gib
from sparring.ranks import Ranks
from sparring.rollout.driver import Rollout
from sparring.runs.checkpoints import read_state
from sparring.runs.folder import SETBACKS, RunFolder
from sparring.runs.store import Store
from sparring.tasks.splits import Splits
from sparring.workflows import display
from sparring.workflows.contenders import UNTRAINED, WARM_START
from sparring.workflows.crew import Crew, lead
from sparring.workflows.interrupts import deferred_interrupts
from sparring.workflows.journal import Journal, open_journal
from sparring.workflows.scores import Scores, by_task, means, pooled, reward_error, success_by_task, summarise
from sparring.workflows.settings import Experiment
from sparring.workflows.trainer import Trainer

MAX_SETBACKS = 3


def train(experiment: Experiment, splits: Splits[Any], folder: RunFolder, ranks: Ranks, *, new: bool) -> None:
    """A gradient that is not finite takes the run back to its last checkpoint, with half the learning rate."""
    while True:
        setbacks = 0 if new else len(folder.setbacks())
        try:
            return attempt(experiment, splits, folder, ranks, new, slowdown=0.5**setbacks)
        except Diverged as error:
            require(
                setbacks < MAX_SETBACKS,
                f"{error}, even after halving the learning rate {setbacks} times; "
                f"lower it in {folder.config}, delete {SETBACKS} there, and resume",
            )
            go_back(folder)
        new = False
        gc.collect()  # the models load anew


def go_back(folder: RunFolder) -> None:
    """A checkpoint that has failed twice may hold the ruined weights itself."""
    with folder.locked():
        if (back := fallback_step(folder)) and folder.setbacks()[-1:] == [back]:
            folder.set_aside(folder.checkpoints()[back], "diverged")
        folder.append(SETBACKS, [{"kind": "setback", "step": fallback_step(folder)}])


def fallback_step(folder: RunFolder) -> int:
    """Without a checkpoint, the run begins again."""
    return max(0, folder.last_step())


def attempt(
    experiment: Experiment, splits: Splits[Any], folder: RunFolder, ranks: Ranks, new: bool, slowdown: float
) -> None:
    settings = experiment.settings
    store = experiment.store(folder.path)
    if settings.store:
        store.create()
    with lead(experiment.slowed(slowdown), splits, ranks) as crew:
        trainer = crew.trainer
        if not folder.checkpoints():
            stored = experiment.best_texts(store, trainer.tasks)
            fitting = crew.call(Trainer.adopt, stored)
            if stored:
                display.say(f"The store solves {len(stored)} train tasks; {fitting} fit the context and max_tokens.")
        if new:  # only now, so that a mistake in a model's name leaves nothing behind
            folder.create(experiment.to_yaml(), {"game": experiment.name, "tasks_sha256": splits.sha256})
        with folder.locked():
            if not new:
                folder.save_config(experiment.to_yaml())
            trained = sum(weight.numel() for weight in trainer.policy.weights.values())
            others = f", in each of {ranks.count} ranks" if ranks.count > 1 else ""
            display.say(
                f"Training {trained:,} weights of {settings.model} on {trainer.policy.network.hardware}{others}"
            )
            counts = f"{len(trainer.tasks)} train and {len(trainer.validation)} validation tasks"
            display.say(f"{counts}; the run is in {folder.path}")
            checkpoint = restore(crew, folder)
            with open_journal(experiment, folder) as journal:
                Loop(crew, folder, journal, store).run(checkpoint)


def restore(crew: Crew, folder: RunFolder) -> Path | None:
    """Takes the trainer and the logs to the last checkpoint, if there is one."""
    checkpoint = folder.checkpoints().get(folder.last_step())
    if checkpoint:
        state = read_state(checkpoint)
        crew.call(Trainer.load, checkpoint.absolute(), learning=True)
        crew.call(Trainer.restore, state["trainer"])
        require(
            crew.trainer.policy.reference or not crew.trainer.settings.learn.beta,
            "learn.beta cannot be turned on in a run that began without it, as it kept no reference; "
            f"set it back to 0 in {folder.config}",
        )
    folder.rewind(checkpoint)
    return checkpoint


@dataclass
class Loop:
    crew: Crew
    folder: RunFolder
    journal: Journal
    store: Store
    baselines: dict[str, Scores] = field(default_factory=dict)
    """Validation scores from before the first step, for the closing table."""
    best: tuple[float, int] = (-inf, 0)
    """The highest validation reward after step 0, and its step."""

    @property
    def trainer(self) -> Trainer:
        return self.crew.trainer

    def run(self, checkpoint: Path | None) -> None:
        settings, curriculum = self.trainer.settings, self.trainer.curriculum
        if (setbacks := self.folder.setbacks()) and setbacks[-1] == fallback_step(self.folder):
            rate = f"1/{2 ** len(setbacks)} of its learning rate"
            text = f"The gradient was not finite, so the run went back to step {setbacks[-1]}, with {rate}."
            self.journal.warn(setbacks[-1], text)
        if checkpoint:
            self.baselines, self.best = read_state(checkpoint)["baselines"], self.folder.best() or self.best
        else:
            self._begin()
        done = self.folder.last_step()
        final = {}
        with display.progress("step", done, settings.steps) as advance, deferred_interrupts() as interrupted:
            for step in range(done + 1, settings.steps + 1):
                metrics, rollout = self.crew.call(Trainer.step, step)
                self.store.add(rollout.solutions("train"))
                row = {"kind": "train", "step": step, **metrics, "success_by_task": success_by_task(rollout)}
                self.journal.metrics(row | {"memory_gib": peak_memory_gib(self.trainer.policy.network.hardware)})
                if not rollout.episodes:
                    self.journal.warn(step, f"Step {step} had no episode: {next(iter(rollout.skipped.values()))}.")
                advance(step, pooled(rollout.episodes))
                if (opened := curriculum.progress.rung + 1) > metrics.get("rung", 1):
                    display.say(f"Rung {opened} of {len(curriculum.rungs)} is open: {len(curriculum.tasks)} tasks.")
                if due(step, settings.show.every):
                    self._show(step, rollout)
                last = step == settings.steps
                if due(step, settings.eval.every) or last:
                    final = {f"step {step}": self._validate(step, f"step {step}")}
                    last = last or self.folder.stalled(step, settings.eval.patience)
                stopping = self.crew.interrupted(interrupted)
                if due(step, settings.checkpoint.every) or step == self.best[1] or last or stopping:
                    self._save(step)
                if last:
                    break
                if stopping:
                    display.say(f"Saved step {step}. Continue with: sparring resume {self.folder.path}")
                    raise KeyboardInterrupt
        if (reached := self.folder.last_step()) < settings.steps:
            display.say(f"Stopped early at step {reached}: {settings.eval.patience} validations brought no new best.")
        display.show_comparison("Validation", self.baselines | final)
        if unopened := len(self.trainer.tasks) - len(curriculum.tasks):
            display.say(
                f"The curriculum stayed on rung {curriculum.progress.rung + 1} of {len(curriculum.rungs)}, so "
                f"{unopened} harder train tasks were never played. curriculum.threshold or patience opens them sooner."
            )

    def _begin(self) -> None:
        self.baselines[UNTRAINED] = self._validate(0, UNTRAINED)
        if steps := self.trainer.settings.warm_start.steps:
            with display.progress("warm start step", 0, steps) as advance:
                for step in range(1, steps + 1):
                    metrics = self.crew.call(Trainer.warm_start_step, step)
                    self.journal.metrics({"kind": "warm_start", "step": step, **metrics})
                    advance(step, {"loss": metrics["loss"]})
            self.baselines[WARM_START] = self._validate(0, WARM_START)
        self.crew.call(Trainer.begin)
        self._save(0)

    def _validate(self, step: int, stage: str) -> Scores:
        started = perf_counter()
        rollout = self.crew.call(Trainer.validate)
        self.store.add(rollout.solutions("validation"))
        where = {"kind": "eval", "step": step, "stage": stage}
        scores = by_task(rollout)
        summary = summarise(rollout) | reward_error(scores)
        self.journal.metrics(where | summary | {"seconds": perf_counter() - started})
        if step and "reward" in summary:
            self.best = max(self.best, (summary["reward"], step))
        self._record(where, rollout)
        display.say(f"Validation, {stage}: {display.describe(means(scores.values()))}")
        return scores

    def _show(self, step: int, rollout: Rollout) -> None:
        self._record({"kind": "train", "step": step}, rollout)
        first_attempts = [episode for episode in rollout.episodes if episode.attempt == 0]
        for episode in first_attempts[: self.trainer.settings.show.count]:
            display.show_episode(step, episode)

    def _record(self, where: Mapping[str, Any], rollout: Rollout) -> None:
        self.journal.episodes([{**where, **row} for row in rollout.records()])
        if rollout.skipped:
            (task, _), why = next(iter(rollout.skipped.items()))
            display.say(f"Skipped {len(rollout.skipped)} episodes. In task {task}, {why}.")

    def _save(self, step: int) -> None:
        state = {"trainer": self.trainer.state(), "baselines": self.baselines}
        self.folder.commit(step, state, self.trainer.save, self.trainer.saved_bytes)
        later = [(saved, path) for saved, path in self.folder.checkpoints().items() if saved]
        for saved, checkpoint in later[: -self.trainer.settings.checkpoint.keep]:
            if saved != self.best[1]:
                self.folder.discard(checkpoint)


def due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
