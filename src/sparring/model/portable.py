"""What the Triton kernels do for a block, in few passes of plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class Norm(torch.autograd.Function):
    """Root-mean-square normalisation, with a weight that is not trained."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        wide = inputs.to(torch.float32, copy=True)
        factor = torch.linalg.vector_norm(wide, dim=-1, keepdim=True).square_().div_(len(weight)).add_(epsilon).rsqrt_()
        unit: Tensor = wide.mul_(factor).to(inputs.dtype)
        context.save_for_backward(unit, factor, weight)
        return unit * weight

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        unit, factor, weight = context.saved_tensors
        gradient = gradient * weight
        along = (gradient * unit).mean(-1, keepdim=True)
        return gradient.addcmul_(unit, along, value=-1).mul_(factor.to(gradient.dtype)), None, None


def norm(inputs: Tensor, weight: Tensor, epsilon: float) -> Any:
    if inputs.is_cuda:  # here it is one kernel, whose result autocast would widen
        with torch.autocast("cuda", enabled=False):
            return F.rms_norm(inputs, weight.shape, weight.to(inputs.dtype), epsilon)
    if inputs.numel() < 2**16:  # here the number of calls counts, and not that of passes
        return F.rms_norm(inputs, weight.shape, weight.to(inputs.dtype), epsilon)
    return Norm.apply(inputs, weight, epsilon)


def gate(gates: Tensor, up: Tensor) -> Tensor:
    return F.silu(gates) * up


def angles(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """From [1, tokens, dim] to [tokens, 1, dim], with the sign that each half of a head needs."""
    first, second = sin.transpose(0, 1).chunk(2, 2)
    return cos.transpose(0, 1), torch.cat([-first, second], 2)


def rotate(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:  # [tokens, heads, dim]
    half, cos, sin = query.shape[2] // 2, cos.to(query.dtype), sin.to(query.dtype)
    return (query * cos).addcmul_(query.roll(half, 2), sin), (key * cos).addcmul_(key.roll(half, 2), sin)
