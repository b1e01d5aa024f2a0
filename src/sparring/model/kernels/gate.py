"""The gated activation of an MLP: silu(gate) * up."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024


@triton.jit
def _gate(
    gates: tl.tensor,
    ups: tl.tensor,
    gradient: tl.tensor,
    out: tl.tensor,
    up_out: tl.tensor,
    stride: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Part of one row. Given the gradient of the result, it writes those of the two inputs instead."""
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside, places = columns < WIDTH, row * WIDTH + columns
    gate = tl.load(gates + row * stride + columns, inside).to(tl.float32)
    up = tl.load(ups + row * stride + columns, inside).to(tl.float32)
    opening = tl.sigmoid(gate)
    if gradient is None:
        tl.store(out + places, gate * opening * up, inside)
    else:
        g = tl.load(gradient + places, inside).to(tl.float32)
        tl.store(out + places, g * up * opening * (1 + gate * (1 - opening)), inside)
        tl.store(up_out + places, g * gate * opening, inside)


def _launch(gate: Tensor, up: Tensor, gradient: Tensor | None) -> tuple[Tensor, Tensor | None]:
    rows, width = gate.shape
    out = gate.new_empty(rows, width)
    up_out = None if gradient is None else torch.empty_like(out)
    _gate[rows, -(-width // BLOCK)](gate, up, gradient, out, up_out, gate.stride(0), width, BLOCK)
    return out, up_out


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gate: Tensor, up: Tensor) -> Tensor:
        """Both are [tokens, width], and may be the two halves of one tensor's columns."""
        context.save_for_backward(gate, up)
        return _launch(gate, up, None)[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        gate, up = context.saved_tensors
        return _launch(gate, up, gradient.contiguous())
