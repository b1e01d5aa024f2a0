"""Weights in 4 or 8 bits, through bitsandbytes."""

import logging
import sys
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import BitsAndBytesConfig

from sparring.errors import require


@cache
def import_bitsandbytes() -> None:
    """Before PEFT or transformers does. Left alone, it asks the Hub for a CPU kernel, which we have no use for."""
    if not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels} if kernels else {})


def quantization(kind: str, dtype: torch.dtype) -> BitsAndBytesConfig:
    require(find_spec("bitsandbytes"), f'{kind} weights need bitsandbytes; install it with: pip install ".[quantize]"')
    import_bitsandbytes()
    if kind == "int8":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_compute_dtype=dtype)


def prepare(model: Any) -> None:
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):  # bitsandbytes would repack it, to a form without gradients
            module.support_avx512bf16_for_cpu = False
        if type(module).__name__ == "Linear8bitLt":
            module.forward = partial(_forward, module, model.dtype)


def is_quantized(layer: Any) -> bool:
    return type(layer).__name__ in ("Linear8bitLt", "Linear4bit")


def widened(layer: Any, dtype: torch.dtype) -> Tensor:
    weight = layer.weight
    if weight.dtype == torch.int8:
        matrix: Tensor = weight.data * (weight.SCB[:, None] / 127).to(dtype)  # SCB is each row's largest magnitude
    else:
        matrix = sys.modules["bitsandbytes"].functional.dequantize_4bit(weight.data, weight.quant_state)
    return matrix.to(dtype)


class WidenedProduct(torch.autograd.Function):
    """8-bit weights, widened for each product.

    bitsandbytes' own product rounds the activations too, in a way that depends on the batch. Sampler and learner would
    then disagree enough to clip a fifth of the tokens.
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: Any) -> Tensor:
        context.layer = layer
        return F.linear(inputs, widened(layer, inputs.dtype), layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ widened(context.layer, gradient.dtype), None


def _forward(layer: Any, dtype: torch.dtype, inputs: Tensor) -> Any:
    return WidenedProduct.apply(inputs.to(dtype), layer)
