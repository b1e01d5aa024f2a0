"""Sums over the ranks that share one update. Without a process group there is one rank, and nothing to do."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Ranks:
    group: "distributed.ProcessGroup | None" = None

    def total(self, count: int, device: torch.device) -> int:
        if self.group is None:
            return count
        counts = torch.tensor(count, device=device)
        distributed.all_reduce(counts, group=self.group)
        return int(counts)

    def sum_gradients(self, weights: Iterable[Tensor]) -> None:
        """A sum and not a mean: each rank has already divided its loss by the tokens of all ranks."""
        if self.group is None:
            return
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(flat, group=self.group)
        for gradient, summed in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(summed.view_as(gradient))
