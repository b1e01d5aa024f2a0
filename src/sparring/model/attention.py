"""The one attention function behind both fast paths.

Stock `transformers` models call it with all tokens in one flat sequence and no mask. A layout, passed through the
model's forward, says which tokens see which.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface

from sparring.model.slabs import slabs

NAME = "sparring"
SHORT = 1024  # keys, up to which attention may be spelled out
MANY_QUERIES, MANY_NUMBERS = 48, 2**18  # of a head, or in all keys; from either on, that pays for its further calls


class Layout(Protocol):
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """All tensors, the result too, are [tokens, heads, dim]."""


@dataclass(frozen=True)
class Gathered:
    """For a model that is spread over GPUs: attention runs on the one that holds the layout."""

    layout: Layout
    device: torch.device

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        out = self.layout.attend(layer, query.to(self.device), key.to(self.device), value.to(self.device), scale)
        return out.to(query.device)


def attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, *, layout: Layout, **options: Any
) -> tuple[Tensor, None]:
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return layout.attend(module.layer_idx, query, key, value, options.get("scaling"))[None], None


AttentionInterface.register(NAME, attention)


class Mask:
    """Attention under a fixed pattern of visibility, whose bias tensor is built once and serves every layer.

    Query heads that share a key-value head are folded into the query length. Keys are then read once, not once per
    head, and the fused kernels that take a mask apply on every device.
    """

    def __init__(self, visible: Tensor) -> None:  # [batch, queries, keys]
        self._visible = visible
        self._bias: Tensor | None = None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """`query` and the result are [batch, queries, heads, dim]; the others are [batch, kv heads, keys, dim]."""
        batch, queries, heads, _ = query.shape
        folded = query.unflatten(2, (key.shape[1], -1)).transpose(1, 2).flatten(2, 3)
        out = self.attend_folded(folded, key, value, scale)
        return torch.unflatten(out, 2, (queries, -1)).transpose(1, 2).reshape(batch, queries, heads, -1)

    def attend_folded(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Here `query` and the result are [batch, kv heads, queries * heads to each kv head, dim]."""
        if self._bias is None:
            bias = torch.zeros_like(self._visible, dtype=value.dtype).masked_fill_(~self._visible, -torch.inf)
            fold = query.shape[2] // bias.shape[1]
            self._bias = bias[:, None, :, None].expand(-1, -1, -1, fold, -1).flatten(2, 3)
        many = query.shape[2] >= MANY_QUERIES or key.numel() >= MANY_NUMBERS
        if not (many and spelled_out(value, key.shape[2])):
            return F.scaled_dot_product_attention(query, key, value, self._bias, scale=scale)
        scale = scale or query.shape[3] ** -0.5
        parts = [SpelledOut.apply(q, k, v, bias, scale) for k, v, q, bias in slabs(key, value, query, self._bias)]
        return torch.cat(parts) if len(parts) > 1 else parts[0]


def spelled_out(states: Tensor, keys: int, most: int = SHORT) -> bool:
    return states.is_cpu and states.dtype == torch.bfloat16 and keys <= most


class SpelledOut(torch.autograd.Function):
    """For a CPU, whose fused attention does not use its bf16 units. It keeps the weights, so the keys must be few."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # scores can be large, so they stay in fp32
            scores = (query.float() * scale) @ key.float().mT
        weights = scores.add_(bias).softmax(3).to(value.dtype)
        out = weights @ value
        context.save_for_backward(query, key, value, weights)
        context.scale = scale
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, weights = context.saved_tensors
        of_scores = torch._softmax_backward_data(gradient @ value.mT, weights, 3, weights.dtype)
        of_query, of_key = of_scores @ key.to(value.dtype), of_scores.mT @ query.to(value.dtype)
        return of_query.mul_(context.scale), of_key.mul_(context.scale), weights.mT @ gradient, None, None
