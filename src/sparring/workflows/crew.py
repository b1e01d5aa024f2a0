"""Keeps the trainers of all ranks in step.

Rank 0 leads: it alone runs the loop, writes the run folder and shows progress. It tells the others which of the
trainer's methods it calls, and they call the same.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Concatenate

from sparring.errors import Diverged, RankLost, require
from sparring.games import find_game
from sparring.judge.python import Judge
from sparring.model.memory import memory_advice
from sparring.ranks import Ranks
from sparring.sandbox import Sandbox
from sparring.sandbox.pool import default_workers
from sparring.tasks.splits import Splits
from sparring.workflows.interrupts import deferred_interrupts
from sparring.workflows.settings import Experiment
from sparring.workflows.trainer import Trainer


class Crew:
    """Rank 0's side."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def call[**P, T](self, method: Callable[Concatenate[Trainer, P], T], *arguments: P.args, **options: P.kwargs) -> T:
        self.trainer.ranks.broadcast((method, arguments, options))
        return method(self.trainer, *arguments, **options)

    def interrupted(self, own: Event) -> bool:
        """Whether any rank has had a signal."""
        ranks = self.trainer.ranks
        ranks.broadcast("interrupted?")
        return any(ranks.gather(own.is_set()))


@contextmanager
def lead(experiment: Experiment, splits: Splits[Any], ranks: Ranks) -> Iterator[Crew]:
    ranks.broadcast(experiment.name)  # first, as the game's file must be loaded before its class can arrive
    ranks.broadcast((experiment, splits.sha256))
    with _trainer(experiment, splits, ranks) as trainer:
        yield Crew(trainer)
    ranks.broadcast(None)


def follow(ranks: Ranks) -> Path:
    """The other ranks' side. It ends when rank 0 names the run folder."""
    with deferred_interrupts() as signalled:
        stopping = Event()
        try:
            while not isinstance(news := ranks.broadcast(""), Path):
                find_game(news)
                _serve(ranks, partial(_poll, ranks, signalled, stopping))
                gc.collect()  # after a setback, the models load anew
        except RankLost:
            if signalled.is_set() or stopping.is_set():
                raise KeyboardInterrupt from None
            raise
    return news


def _poll(ranks: Ranks, signalled: Event, stopping: Event) -> None:
    if any(ranks.gather(signalled.is_set())):
        stopping.set()


def _serve(ranks: Ranks, poll: Callable[[], None]) -> None:
    receive: Callable[[], Any] = partial(ranks.broadcast, None)
    experiment, sha256 = receive()
    splits = experiment.splits()
    require(splits.sha256 == sha256, f"rank {ranks.rank} finds other tasks in {experiment.settings.tasks} than rank 0")
    with _trainer(experiment, splits, ranks) as trainer:
        while order := receive():
            if order == "interrupted?":
                poll()
                continue
            method, arguments, options = order
            try:
                method(trainer, *arguments, **options)
            except Diverged:  # on every rank at once, as all have the same gradient
                return


@contextmanager
def _trainer(experiment: Experiment, splits: Splits[Any], ranks: Ranks) -> Iterator[Trainer]:
    limits = experiment.settings.sandbox
    limits = replace(limits, workers=limits.workers or default_workers(ranks.local_count))
    with Sandbox(limits) as sandbox, memory_advice():
        yield Trainer(experiment, splits.select("train"), Judge(sandbox), ranks, splits.select("validation"))
