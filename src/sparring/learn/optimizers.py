"""The optimisers, and their state as named tensors."""

from collections.abc import Callable, Mapping
from functools import partial
from math import isfinite

import torch
from torch import Tensor

from sparring.errors import Diverged

ALGORITHMS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    # By default its steps are relative to a weight's size, and half of a new adapter is zeros.
    "adafactor": partial(torch.optim.Adafactor, eps=(None, 1.0)),
}


class Optimizer:
    def __init__(self, name: str, weights: Mapping[str, Tensor], weight_decay: float = 0.0) -> None:
        self.algorithm = ALGORITHMS[name](weights.values(), weight_decay=weight_decay)
        self._weights = weights
        self._prefix = "" if name == "adamw" else f"{name}."

    def step(self, learning_rate: float, max_norm: float) -> float:
        """Clips the gradient, applies it and clears it. Returns its norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights.values(), max_norm).item()
        if not isfinite(norm):
            raise Diverged("the gradient is not finite")
        self.algorithm.param_groups[0]["lr"] = learning_rate
        self.algorithm.step()
        self.algorithm.zero_grad()
        return norm

    def state(self) -> dict[str, Tensor]:
        return {
            f"{self._prefix}{kind}/{name}": value
            for name, weight in self._weights.items()
            for kind, value in self.algorithm.state.get(weight, {}).items()
        }

    def restore(self, kind: str, name: str, value: Tensor) -> None:
        """Takes one entry of `state`. Those of other weights, and of another optimiser, are passed over."""
        own = kind.rpartition(".")[2]
        if name in self._weights and kind == self._prefix + own:
            weight = self._weights[name]
            self.algorithm.state[weight][own] = value.to(weight.device, copy=True)
