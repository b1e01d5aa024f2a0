"""A LoRA layer whose sums happen inside its matrix products.

PEFT's layer adds the adapter's output to the base's after that has been rounded. In 16 bits this loses most of a small
update, and on a GPU the passes take longer than the products. Here the adapter's output is written first, and the large
product accumulates onto it.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from sparring.model.quantized import is_quantized, widened


class AdaptedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, down: Tensor, up: Tensor, base: Any, scale: float) -> Tensor:
        down, up = down.to(inputs.dtype), up.to(inputs.dtype)
        narrow = F.linear(inputs, down).mul_(scale)  # [tokens, rank]
        context.save_for_backward(inputs, narrow, down, up)
        context.base, context.scale = base, scale
        return F.linear(narrow, up, base.bias).addmm_(inputs, _matrix(base, inputs.dtype).T)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, narrow, down, up = context.saved_tensors
        of_narrow, of_inputs = gradient.mm(up).mul_(context.scale), None
        if context.needs_input_grad[0]:
            of_inputs = of_narrow.mm(down).addmm_(gradient, _matrix(context.base, inputs.dtype))
        return of_inputs, of_narrow.T.mm(inputs), gradient.T.mm(narrow), None, None


def _matrix(base: Any, dtype: torch.dtype) -> Tensor:  # [outputs, inputs]
    if is_quantized(base):
        return widened(base, dtype)
    weight: Tensor = base.weight.to(dtype)
    return weight.T if type(base) is Conv1D else weight


def streamline(layer: Any, dtype: torch.dtype) -> None:
    """For a PEFT layer. A model's own kind of linear layer may do more than a product, and is left as it is."""
    if type(layer.base_layer) in (nn.Linear, Conv1D) or is_quantized(layer.base_layer):
        parts = layer.lora_A["default"], layer.lora_B["default"], layer.base_layer, layer.scaling["default"]
        layer.forward = partial(_forward, *parts, dtype)


def _forward(down: nn.Linear, up: nn.Linear, base: Any, scale: float, dtype: torch.dtype, inputs: Tensor) -> Any:
    out = AdaptedProduct.apply(inputs.flatten(0, -2).to(dtype), down.weight, up.weight, base, scale)
    return out if inputs.ndim == 2 else out.unflatten(0, inputs.shape[:-1])


def merged_weight(layer: Any) -> Tensor:
    """Base + adapter, in fp32."""
    down, up = (part["default"].weight for part in (layer.lora_A, layer.lora_B))
    factors = (down.T, up.T) if layer.fan_in_fan_out else (up, down)
    merged: Tensor = layer.weight.to(torch.float32, copy=True).addmm_(*factors, alpha=layer.scaling["default"])
    return merged
