"""Sums over the ranks that share one update. Without a process group there is one rank, and nothing to do."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Ranks:
    group: "distributed.ProcessGroup | None" = None

    def total(self, count: int, device: torch.device) -> int:
        return count if self.group is None else int(self._sum(torch.tensor(count, device=device)))

    def moments(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and variance along the first dimension, over the samples of all ranks."""
        count = self.total(len(samples), samples.device)
        mean = self._sum(samples.sum(0)) / count
        return mean, self._sum((samples - mean).square_().sum(0)) / count

    def sum_gradients(self, weights: Iterable[Tensor]) -> None:
        """A sum and not a mean: each rank has already divided its loss by the tokens of all ranks."""
        if self.group is None:
            return
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        flat = self._sum(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, summed in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(summed.view_as(gradient))

    def _sum(self, tensor: Tensor) -> Tensor:
        if self.group is not None:
            distributed.all_reduce(tensor, group=self.group)
        return tensor
