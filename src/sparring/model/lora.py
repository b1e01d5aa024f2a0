"""A LoRA layer whose sums happen inside its matrix products.

PEFT's layer writes the base's output and the adapter's, scales one and adds them, and on a GPU those passes take longer
than the products. Here the adapter's output is written first, and the large product accumulates onto it.
"""

from functools import partial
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
    """Base + adapter in one product, which sums in fp32 and rounds once."""
    down, up = (part["default"].weight.to(layer.weight.dtype) for part in (layer.lora_A, layer.lora_B))
    factors = (down.T, up.T) if layer.fan_in_fan_out else (up, down)
    return torch.addmm(layer.weight, *factors, alpha=layer.scaling["default"])
