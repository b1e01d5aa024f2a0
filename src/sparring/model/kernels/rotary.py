"""Rotary position encoding of queries and keys, which pairs each dimension with the one half a head further on."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _turn(
    states: tl.tensor, out: tl.tensor, cos: tl.tensor, sin: tl.tensor, HEADS: tl.constexpr, DIM: tl.constexpr
) -> None:
    heads = tl.arange(0, triton.next_power_of_2(HEADS))[:, None]
    dims = tl.arange(0, triton.next_power_of_2(DIM // 2))[None, :]
    inside, places = (heads < HEADS) & (dims < DIM // 2), heads * DIM + dims
    first = tl.load(states + places, inside).to(tl.float32)
    second = tl.load(states + places + DIM // 2, inside).to(tl.float32)
    tl.store(out + places, first * cos - second * sin, inside)
    tl.store(out + places + DIM // 2, second * cos + first * sin, inside)


@triton.jit
def _rotary(
    query: tl.tensor,
    key: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    query_out: tl.tensor,
    key_out: tl.tensor,
    query_stride: tl.tensor,
    key_stride: tl.tensor,
    direction: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    token, dims = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(DIM // 2))[None, :]
    cos = tl.load(cosines + token * DIM + dims, dims < DIM // 2).to(tl.float32)
    sin = tl.load(sines + token * DIM + dims, dims < DIM // 2).to(tl.float32) * direction
    if tl.program_id(1) == 0:
        _turn(query + token * query_stride, query_out + token * HEADS * DIM, cos, sin, HEADS, DIM)
    else:
        _turn(key + token * key_stride, key_out + token * KV_HEADS * DIM, cos, sin, KV_HEADS, DIM)


def _launch(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, direction: float) -> tuple[Tensor, Tensor]:
    tokens, heads, dim = query.shape
    out = query.new_empty(query.shape), key.new_empty(key.shape)
    _rotary[tokens, 2](query, key, cos, sin, *out, query.stride(0), key.stride(0), direction, heads, key.shape[1], dim)
    return out


class Rotary(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        """`query` and `key` are [tokens, heads, dim], each token contiguous. The others are [1, tokens, dim]."""
        cos, sin = cos.contiguous(), sin.contiguous()
        context.save_for_backward(cos, sin)
        return _launch(query, key, cos, sin, 1.0)

    @staticmethod
    def backward(context: Any, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor, None, None]:
        cos, sin = context.saved_tensors
        return *_launch(query.contiguous(), key.contiguous(), cos, sin, -1.0), None, None
