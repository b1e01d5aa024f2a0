"""Runs the norms, MLPs and rotary attention of Llama-like models through kernels, or else through `portable`.

The modules keep their classes, names and weights, so adapters and checkpoints know nothing of this. Only `forward` is
replaced, on the instances.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sparring.model import kernels, portable
from sparring.model.attention import Layout

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
ATTENTION_INPUTS = ("q_proj", "k_proj", "v_proj")
MLP_INPUTS = ("gate_proj", "up_proj")
JOINABLE = (ATTENTION_INPUTS, MLP_INPUTS)


class Operations(NamedTuple):
    norm: Callable[..., Any]
    gate: Callable[..., Any]
    rotate: Callable[..., Any]
    angles: Callable[..., Any] = lambda cos, sin: (cos, sin)
    """Brings the model's cosines and sines into the form that `rotate` takes, once for all blocks."""


def fusible(config: Any) -> bool:
    return config.model_type in FAMILIES and config.hidden_act == "silu"


def fuse(model: nn.Module, triton: bool) -> None:
    if triton:
        operations = Operations(kernels.Norm.apply, kernels.Gate.apply, kernels.Rotary.apply)
    else:
        operations = Operations(portable.norm, portable.gate, portable.rotate, portable.angles)
    for module, forward in _parts(model):
        module.forward = partial(forward, operations, module)


def unfuse(model: nn.Module) -> None:
    for module, _ in _parts(model):
        del module.forward


def _parts(model: nn.Module) -> Iterator[tuple[nn.Module, Callable[..., Any]]]:
    forwards = (("RMSNorm", _norm), ("MLP", _mlp), ("Attention", _attention), ("RotaryEmbedding", _angles))
    for module in model.modules():
        for ending, forward in forwards:
            if type(module).__name__.endswith(ending):
                yield module, forward


def _project(module: Any, names: Sequence[str], inputs: Tensor) -> Sequence[Tensor]:
    if not hasattr(module, "joint"):
        return [getattr(module, name)(inputs) for name in names]
    return torch.split_with_sizes(module.joint(inputs), module.widths, 1)


def _norm(operations: Operations, module: Any, hidden: Tensor) -> Any:
    if module.weight.requires_grad:
        return type(module).forward(module, hidden)
    return operations.norm(hidden, module.weight, module.variance_epsilon)


def _angles(operations: Operations, module: Any, *arguments: Tensor, **options: Tensor) -> Any:
    return operations.angles(*type(module).forward(module, *arguments, **options))


def _mlp(operations: Operations, module: Any, hidden: Tensor) -> Any:  # [1, tokens, width]
    return module.down_proj(operations.gate(*_project(module, MLP_INPUTS, hidden.squeeze(0))))[None]


def _attention(
    operations: Operations,
    module: Any,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    *,
    layout: Layout,
    **_: Any,
) -> tuple[Tensor, None]:
    projected = _project(module, ATTENTION_INPUTS, hidden_states.squeeze(0))
    query, key, value = (states.view(len(states), -1, module.head_dim) for states in projected)
    if hasattr(module, "q_norm"):
        query, key = module.q_norm(query).to(value.dtype), module.k_norm(key).to(value.dtype)
    query, key = operations.rotate(query, key, *position_embeddings)
    return module.o_proj(layout.attend(module.layer_idx, query, key, value, module.scaling).flatten(1))[None], None
