"""Brings trained weights into 16 bits without losing their small changes.

A checkpoint's weights lie on the 16-bit grid, and most updates move them by less than half a step. Rounding to the
nearest would undo all of those, and the model that plays would be older than the one that is trained and saved.
"""

from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


def dithered(exact: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds up or down so that the errors cancel over each row and column. The pattern is fixed, so runs repeat."""
    if exact.dtype == dtype:
        return exact
    step = round(torch.finfo(dtype).eps / torch.finfo(torch.float32).eps)  # in fp32's last places
    thresholds = _thresholds(sum(exact.shape), step, exact.device).as_strided(exact.shape, (1,) * exact.ndim)
    return (exact.view(torch.int32) + thresholds).bitwise_and_(-step).view(torch.float32).to(dtype)


@cache
def _thresholds(count: int, step: int, device: torch.device) -> Tensor:
    """Multiples of the golden ratio, modulo 1: any run of them is spread evenly."""
    fractions = (torch.arange(count, dtype=torch.float64) * (1 + 5**0.5) / 2).frac()
    return (fractions * step).to(torch.int32).to(device)


class Dithered(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, exact: Tensor, dtype: torch.dtype) -> Tensor:
        return dithered(exact, dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def dither_trained_layers(model: nn.Module, dtype: torch.dtype) -> None:
    """In place of autocast, which rounds to the nearest."""
    for layer in model.modules() if dtype != torch.float32 else ():
        if type(layer) in (nn.Linear, Conv1D) and layer.weight.requires_grad:
            layer.forward = partial(_forward, layer, dtype)


def _forward(layer: Any, dtype: torch.dtype, inputs: Tensor) -> Tensor:
    weight = Dithered.apply(layer.weight, dtype)
    bias = None if layer.bias is None else Dithered.apply(layer.bias, dtype)
    return F.linear(inputs.to(weight), weight.T if type(layer) is Conv1D else weight, bias)
