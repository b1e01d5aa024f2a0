"""The ranks that torchrun starts. Gradients on GPUs go over NCCL, and everything else over gloo."""

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from sparring.errors import RankLost
from sparring.ranks import Ranks

PATIENCE = timedelta(minutes=30)  # with a rank that is silent; one whose process has ended is noticed at once


class Group(Ranks):
    def __init__(self) -> None:
        if not distributed.is_initialized():  # it outlives the run, as a script may go on to another
            nccl = torch.cuda.is_available() and distributed.is_nccl_available()
            with self._connected():
                distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=PATIENCE)
            weakref.finalize(distributed, _leave)  # at exit, but after vLLM has ended the groups within it
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self.local_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    def broadcast[T](self, message: T) -> T:
        box = [message]
        with self._connected():
            distributed.broadcast_object_list(box, src=0)
        return box[0]

    def gather[T](self, part: T) -> list[T]:
        parts: list[Any] = [None] * self.count
        with self._connected():
            distributed.all_gather_object(parts, part)
        return parts

    def sum_gradients(self, weights: Iterable[Tensor]) -> None:
        weights = list(weights)
        # A weight that no rank has used keeps no gradient, so that the optimiser passes it over.
        used = zip(*self.gather([weight.grad is not None for weight in weights]), strict=True)
        weights = [weight for weight, by_rank in zip(weights, used, strict=True) if any(by_rank)]
        flat = torch.zeros(sum(map(torch.numel, weights)), device=weights[0].device if weights[0].is_cuda else "cpu")
        parts = flat.split([weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            if weight.grad is not None:
                part.copy_(weight.grad.flatten())
        with self._connected():
            distributed.all_reduce(flat)
        for weight, part in zip(weights, parts, strict=True):
            weight.grad = part.view_as(weight).to(weight.device)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[0].rpartition("] ")[2].partition(". ")[0]
            raise RankLost(f"rank {os.environ.get('RANK')} stops, as it cannot reach the others ({cause})") from error


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
