"""The run's model and game, loaded when the first request needs them."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sparring.errors import UsageError
from sparring.judge.python import Judge
from sparring.rollout.players import PromptTooLong, Seat
from sparring.runs.folder import RunFolder
from sparring.sandbox import Sandbox
from sparring.workflows import display
from sparring.workflows.serving.gate import Refusal
from sparring.workflows.settings import Experiment

if TYPE_CHECKING:
    from sparring.workflows.trainer import Trainer


class Host:
    def __init__(self, experiment: Experiment, folder: RunFolder, checkpoint: str, stack: ExitStack) -> None:
        self.experiment, self.name = experiment, folder.path.resolve().name
        self._folder, self._checkpoint = folder, checkpoint
        self._judge = Judge(stack.enter_context(Sandbox(experiment.settings.sandbox)))

    @cached_property
    def _trainer(self) -> "Trainer":
        from sparring.workflows.trainer import Trainer  # loads torch

        step, reason = self._folder.choose(self._checkpoint)  # only now, as the run may still be training
        checkpoint, trainer = self._folder.verified(step), Trainer(self.experiment, (), self._judge)
        trainer.load(checkpoint, learning=False)
        display.say(f"Loaded step {step}, {reason}, on {trainer.policy.network.hardware}")
        return trainer

    def serve(self, seat: Seat | None, items: Sequence[Any]) -> Sequence[Any]:
        """Answers asks as the seat samples or, without a seat, plays tasks as evaluation does."""
        from sparring.model.memory import memory_advice
        from sparring.workflows.seating import policy_player

        try:
            trainer = self._trainer
        except UsageError as error:
            display.say(f"The model cannot be loaded: {error}")
            return [Refusal(503, str(error))] * len(items)
        with memory_advice():
            return policy_player(trainer.policy, seat).answer(items) if seat else self._play(trainer, items)

    def _play(self, trainer: "Trainer", items: Sequence[Any]) -> list[Any]:
        examiner = trainer.examiner()
        rollout = examiner.driver.play(
            list({task.id: task for task in items}.values()), 1, examiner.seed, learning=False
        )
        played = {episode.task.id: vars(episode.outcome) for episode in rollout.episodes}
        return [played.get(task.id) or PromptTooLong(rollout.skipped[task.id, 0]) for task in items]
