"""`eval`: plays a split with a model at each stage of its training, and compares the stages task by task."""

import gc
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sparring.games.compress import Compress
from sparring.judge.python import Judge
from sparring.model.memory import memory_advice
from sparring.rollout.driver import Rollout
from sparring.rollout.game import Task
from sparring.sandbox import Sandbox
from sparring.workflows import display, emergence
from sparring.workflows.contenders import Contender
from sparring.workflows.results import write_results
from sparring.workflows.scores import Scores, by_task, levels, means, paired_changes, summarise
from sparring.workflows.trainer import Trainer


@dataclass(frozen=True)
class Evaluation:
    split: str
    tasks: Sequence[Task]
    tasks_sha256: str
    samples: int
    """Attempts at each task. With one, the policy is greedy."""
    controls: bool
    out: Path | None

    def run(self, contenders: Sequence[Contender]) -> list[dict[str, Any]]:
        """One row per stage, with its paired change from each earlier one. The last contender is the subject."""
        rows: list[dict[str, Any]] = []
        rollouts: dict[str, Rollout] = {}
        scores: dict[str, Scores] = {}
        subject, controls = contenders[-1], {}
        for contender in contenders:
            protocol = self._protocol(contender)
            display.say("Protocol: " + "; ".join(f"{display.label(name)} {value}" for name, value in protocol.items()))
            with Sandbox(contender.experiment.settings.sandbox) as sandbox, memory_advice():
                trainer = Trainer(contender.experiment, (), Judge(sandbox))
                for stage, checkpoint in contender.stages.items():
                    display.say(f"Playing {len(self.tasks)} {self.split} tasks: {stage}")
                    if checkpoint:
                        trainer.load(checkpoint, learning=False)
                    examiner = trainer.examiner(self.samples)
                    rollout = rollouts[stage] = examiner.play(self.tasks)
                    rows.append(self._row(stage, rollout, scores) | {"protocol": protocol})
                    scores[stage] = by_task(rollout)
                if contender is subject and self.controls and isinstance(trainer.game, Compress):
                    controls = emergence.play_controls(examiner, rollout)
                del trainer, examiner  # before the next one's models load
            if contender is not subject:
                gc.collect()

        display.show_comparison(self.split.capitalize(), scores, baselines=len(contenders))
        if not subject.experiment.game.scripts:
            display.show_passes(scores)
        if contenders[0].experiment.game != subject.experiment.game:
            display.say("The two runs have different game settings, so their rewards may be on different scales.")
        if controls:
            rows[-1] |= emergence.findings(controls, scores, subject.folder)
        if self.out:
            write_results(self.out, subject.experiment.game, rows, rollouts, scores | controls)
        return rows

    def _row(self, stage: str, rollout: Rollout, earlier: Mapping[str, Scores]) -> dict[str, Any]:
        scores = by_task(rollout)
        changes = {
            other: {name: asdict(change) for name, change in paired_changes(before, scores).items()}
            for other, before in earlier.items()
        }
        intervals = {name: estimate.interval for name, estimate in levels(scores).items()}
        values = summarise(rollout) | means(scores.values())  # each task counts once
        return {
            "kind": "eval",
            "split": self.split,
            "stage": stage,
            **values,
            "intervals": intervals,
            "change_from": changes,
        }

    def _protocol(self, contender: Contender) -> dict[str, Any]:
        settings, seats = contender.experiment.settings, {}
        for name, seat in contender.experiment.seats.items():
            greedy = not seat.temperature or (seat.player == "policy" and self.samples == 1)
            cuts = f", top_k {seat.top_k}" * bool(seat.top_k) + f", top_p {seat.top_p:g}" * (seat.top_p < 1)
            sampling = "greedy" if greedy else f"at temperature {seat.temperature:g}{cuts}"
            seats[f"{name}_seat"] = f"{seat.model or seat.player}, {sampling}, up to {seat.max_tokens} tokens"
        return {
            "model": settings.model,
            "checkpoint": contender.choice,
            "tasks": f"{len(self.tasks)} {self.split} tasks, of a set with SHA-256 {self.tasks_sha256:.12}",
            "samples": self.samples,
            **seats,
            "seed": settings.seed,
            "cpu_seconds": settings.sandbox.cpu_seconds,
            "python": settings.sandbox.python or platform.python_version(),
        }
