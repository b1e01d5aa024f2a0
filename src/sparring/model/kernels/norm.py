"""Root-mean-square normalisation, with a weight that is not trained."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _norm(
    inputs: tl.tensor,
    weight: tl.tensor,
    gradient: tl.tensor,
    out: tl.tensor,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One row. Given the gradient of the result, it writes that of the inputs instead."""
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    places = tl.program_id(0).to(tl.int64) * WIDTH + columns
    x = tl.load(inputs + places, inside, 0.0).to(tl.float32)
    w = tl.load(weight + columns, inside, 0.0).to(tl.float32)
    factor = tl.rsqrt(tl.sum(x * x) / WIDTH + EPSILON)
    unit = x * factor
    if gradient is None:
        result = unit * w
    else:
        g = tl.load(gradient + places, inside, 0.0).to(tl.float32) * w
        result = factor * (g - unit * (tl.sum(g * unit) / WIDTH))
    tl.store(out + places, result, inside)


def _launch(inputs: Tensor, weight: Tensor, gradient: Tensor | None, epsilon: float) -> Tensor:
    out, width = torch.empty_like(inputs), len(weight)
    _norm[(inputs.numel() // width,)](inputs, weight, gradient, out, epsilon, width, 1 << (width - 1).bit_length())
    return out


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        inputs = inputs.contiguous()
        context.save_for_backward(inputs, weight)
        context.epsilon = epsilon
        return _launch(inputs, weight, None, epsilon)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        inputs, weight = context.saved_tensors
        return _launch(inputs, weight, gradient.contiguous(), context.epsilon), None, None
