"""A LoRA layer whose sums happen inside its matrix products.

PEFT's layer writes the base's output and the adapter's, scales one and adds them, and on a GPU those passes take longer
than the products. Here the adapter's output is written first, and the large product accumulates onto it.
"""

from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class AdaptedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, down: Tensor, up: Tensor, base: nn.Linear, scale: float) -> Tensor:
        weight = base.weight
        down, up = down.to(weight.dtype), up.to(weight.dtype)
        narrow = F.linear(inputs, down).mul_(scale)  # [tokens, rank]
        context.save_for_backward(inputs, narrow, down, up, weight)
        context.scale = scale
        return F.linear(narrow, up, base.bias).addmm_(inputs, weight.T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, narrow, down, up, weight = context.saved_tensors
        of_narrow = gradient.mm(up).mul_(context.scale)
        of_inputs = of_narrow.mm(down).addmm_(gradient, weight) if context.needs_input_grad[0] else None
        return of_inputs, of_narrow.T.mm(inputs), gradient.T.mm(narrow), None, None


def streamline(layer: Any) -> None:
    """For a PEFT layer that is given [tokens, width] in its base's precision. A 4-bit base is left as it is."""
    if type(layer.base_layer) is nn.Linear:
        parts = layer.lora_A["default"], layer.lora_B["default"], layer.base_layer, layer.scaling["default"]
        layer.forward = partial(_forward, *parts)


def _forward(down: nn.Linear, up: nn.Linear, base: nn.Linear, scale: float, inputs: Tensor) -> Any:
    return AdaptedProduct.apply(inputs, down.weight, up.weight, base, scale)


def merged_weight(layer: Any) -> Tensor:
    """Base + adapter, in the base's precision."""
    down, up = (part["default"].weight for part in (layer.lora_A, layer.lora_B))
    factors = (down.T, up.T) if layer.fan_in_fan_out else (up, down)
    exact = layer.weight.to(torch.float32, copy=True).addmm_(*factors, alpha=layer.scaling["default"])
    return exact if layer.weight.dtype == torch.float32 else dithered(exact, layer.weight.dtype)


def dithered(exact: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds an fp32 matrix, which it overwrites, up or down so that the errors cancel over each row and column.

    Most of an adapter's changes are less than half a step of a 16-bit weight. Rounding to the nearest would undo all of
    those, and the sampler would play an older policy than the learner trains. The pattern is fixed, so runs repeat.
    """
    step = round(torch.finfo(dtype).eps / torch.finfo(torch.float32).eps)  # in fp32's last places
    thresholds = _thresholds(sum(exact.shape), step, exact.device).as_strided(exact.shape, (1, 1))
    exact.view(torch.int32).add_(thresholds).bitwise_and_(-step)
    return exact.to(dtype)


@cache
def _thresholds(count: int, step: int, device: torch.device) -> Tensor:
    """Multiples of the golden ratio, modulo 1: any run of them is spread evenly."""
    fractions = (torch.arange(count, dtype=torch.float64) * (1 + 5**0.5) / 2).frac()
    return (fractions * step).to(device, torch.int32)
