"""Runs the norms, MLPs and rotary attention of Llama-like models through kernels.

The modules keep their classes, names and weights, so adapters and checkpoints know nothing of this. Only `forward` is
replaced, on the instances.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.model import kernels
from sparring.model.attention import Layout

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
ATTENTION_INPUTS = ("q_proj", "k_proj", "v_proj")
MLP_INPUTS = ("gate_proj", "up_proj")


def fusible(config: Any) -> bool:
    return config.model_type in FAMILIES and config.hidden_act == "silu"


def fuse(model: nn.Module) -> None:
    for module, forward in _parts(model):
        module.forward = partial(forward, module)


def unfuse(model: nn.Module) -> None:
    for module, _ in _parts(model):
        del module.forward


def join(model: nn.Module) -> None:
    """Makes one product of the projections that share an input. The model can no longer be differentiated.

    Each projection's weights become a view of the joint ones, so writing to them in place still takes effect.
    """
    for module in model.modules():
        for names in (ATTENTION_INPUTS, MLP_INPUTS):
            parts: list[Any] = [getattr(module, name, None) for name in names]
            if all(type(part) is nn.Linear for part in parts):
                for kind in ("weight", "bias"):
                    module.register_buffer(f"joint_{kind}", _joined([getattr(p, kind) for p in parts]), False)


def _joined(weights: Sequence[Any]) -> Tensor | None:
    if weights[0] is None:
        return None
    joint = torch.cat([weight.data for weight in weights])
    for weight, view in zip(weights, joint.split([len(weight) for weight in weights]), strict=True):
        weight.data = view
    return joint


def _parts(model: nn.Module) -> Iterator[tuple[nn.Module, Callable[..., Any]]]:
    for module in model.modules():
        for ending, forward in (("RMSNorm", _norm), ("MLP", _mlp), ("Attention", _attention)):
            if type(module).__name__.endswith(ending):
                yield module, forward


def _project(module: Any, names: Sequence[str], inputs: Tensor) -> Sequence[Tensor]:
    parts = [getattr(module, name) for name in names]
    if not hasattr(module, "joint_weight"):
        return [part(inputs) for part in parts]
    joint = F.linear(inputs, module.joint_weight, module.joint_bias)
    return torch.split(joint, [part.out_features for part in parts], 1)


def _norm(module: Any, hidden: Tensor) -> Any:
    if module.weight.requires_grad:
        return type(module).forward(module, hidden)
    return kernels.Norm.apply(hidden, module.weight, module.variance_epsilon)


def _mlp(module: Any, hidden: Tensor) -> Any:  # [1, tokens, width]
    return module.down_proj(kernels.Gate.apply(*_project(module, MLP_INPUTS, hidden.squeeze(0))))[None]


def _attention(
    module: Any, hidden_states: Tensor, position_embeddings: tuple[Tensor, Tensor], *, layout: Layout, **_: Any
) -> tuple[Tensor, None]:
    projected = _project(module, ATTENTION_INPUTS, hidden_states.squeeze(0))
    query, key, value = (states.view(len(states), -1, module.head_dim) for states in projected)
    if hasattr(module, "q_norm"):
        query, key = module.q_norm(query).to(value.dtype), module.k_norm(key).to(value.dtype)
    query, key = kernels.Rotary.apply(query, key, *position_embeddings)
    return module.o_proj(layout.attend(module.layer_idx, query, key, value, module.scaling).flatten(1))[None], None
