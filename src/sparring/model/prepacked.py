"""Lays a network's weights out for inference, and writes new ones into that layout.

Projections that share an input become one product. On x86, weights are stored in the order that oneDNN's kernels read
them: a plain linear layer reorders them on every call, which at decoding's small batches costs as much as the product.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from sparring.model.fusion import JOINABLE
from sparring.model.network import Network


class PrepackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self.load(linear.weight.detach())

    def load(self, weight: Tensor) -> None:
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 32)

    def forward(self, inputs: Tensor) -> Tensor:
        out: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, self.weight, self.bias, "none", [], "")
        return out


def prepack(network: Network) -> None:
    """The network can no longer be differentiated."""
    model, dtype = network.model, network.hardware.dtype
    for names in JOINABLE if network.fused else ():
        # Only the owners are listed, so that each part is freed as soon as it is joined.
        for module in [m for m in model.modules() if all(type(getattr(m, n, None)) is nn.Linear for n in names)]:
            _join(module, names)
    if network.hardware.gpu or not network.fast or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    if dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
            model.set_submodule(name, PrepackedLinear(model.get_submodule(name)))


def _join(module: Any, names: tuple[str, ...]) -> None:
    parts = [getattr(module, name) for name in names]
    module.widths = [part.out_features for part in parts]
    module.joint = nn.Linear(parts[0].in_features, sum(module.widths), parts[0].bias is not None, "meta")
    for kind, _ in list(module.joint.named_parameters()):
        setattr(module.joint, kind, nn.Parameter(torch.cat([getattr(part, kind) for part in parts]), False))
    for name in names:
        delattr(module, name)


@torch.no_grad()
def overwrite(model: nn.Module, weights: Iterable[tuple[str, Tensor]]) -> None:
    """`weights` have their names from before `prepack`, and hold all of a joint product's parts or none."""
    waiting: dict[str, Tensor] = {}
    for name, weight in weights:
        path, _, kind = name.rpartition(".")
        owner, _, part = path.rpartition(".")
        if not hasattr(model.get_submodule(owner), part):
            waiting[name] = weight
            names = [f"{owner}.{other}.{kind}" for others in JOINABLE if part in others for other in others]
            if not waiting.keys() >= set(names):
                continue
            path, weight = f"{owner}.joint", torch.cat([waiting.pop(other) for other in names])
        module = model.get_submodule(path)
        if isinstance(module, PrepackedLinear) and kind == "weight":
            module.load(weight)
        else:
            getattr(module, kind).copy_(weight)  # in place: CUDA graphs hold the address
    assert not waiting
