"""The trained model: which weights learn, the copy that samples, the reference for KL, and the weights on disk."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from sparring.errors import require
from sparring.model.dithering import dither_trained_layers, dithered
from sparring.model.hardware import Hardware
from sparring.model.loading import claim_weights, load_chat, load_model, load_network, read_tensors
from sparring.model.lora import merged_weight, streamline
from sparring.model.network import Network
from sparring.model.prepacked import overwrite, prepack
from sparring.model.quantized import import_bitsandbytes
from sparring.model.sampler import Sampler
from sparring.model.settings import PolicySettings
from sparring.model.vllm import VllmSampler

COPY_SHARE = 1 / 3  # of the unclaimed memory, which the sampler's copy may take


class Policy:
    def __init__(self, name: str, settings: PolicySettings, hardware: Hardware, seed: int) -> None:
        full = settings.method == "full"
        self.network = load_network(name, hardware, settings.quantize, torch.float32 if full else None)
        model, self._settings = self.network.model, settings
        self.chat = load_chat(name, model)
        scope = chosen_blocks(self.network, settings.layers)
        self._peft = None
        if full:
            for part in scope if settings.layers else [model]:
                part.requires_grad_()
            dither_trained_layers(model, hardware.dtype)
        else:
            torch.manual_seed(seed)
            self._peft = add_lora(model, scope, settings, hardware.dtype)
        for weight in model.parameters():
            if weight.requires_grad or full:
                weight.data = weight.data.to(torch.float32 if weight.requires_grad else hardware.dtype)
        self.weights: dict[str, Tensor] = {name: w for name, w in model.named_parameters() if w.requires_grad}
        self.reference: dict[str, Tensor] = {}
        """The trained weights as they were when reinforcement learning began. Kept only if KL needs them."""
        claim_weights(self.network)
        self._stale = True

    def changed(self) -> None:
        """To be called after the weights are updated."""
        self._stale = True

    @property
    def sampler(self) -> Sampler:
        """Always samples from the current weights."""
        sampler = self._sampler
        if self._stale and isinstance(sampler, VllmSampler):
            sampler.refresh(self._played_weights())
        elif self._stale and sampler.network is not self.network:
            overwrite(sampler.network.model, self._played_weights())
        self._stale = False
        return sampler

    @cached_property
    def _sampler(self) -> Sampler:
        """Made at first use, when it is known how much memory the other models leave."""
        network, hardware = self.network, self.network.hardware
        if hardware.settings.sampler == "vllm":
            return VllmSampler(network, self.chat.stop_ids, self.chat.context, self._settings.layers)
        size = sum(weight.numel() for weight in network.blocks.parameters()) * hardware.dtype.itemsize
        # Quantized weights cannot absorb an adapter. Without a copy, the sampler runs on the learner's network.
        copied = not self._settings.quantize and not hardware.spread and size <= hardware.room * COPY_SHARE
        return Sampler(inference_copy(network) if copied else network, self.chat.stop_ids)

    @torch.no_grad()
    def _played_weights(self) -> Iterator[tuple[str, Tensor]]:
        """The trained layers, for a sampler's copy. A base is only ever read, so rounding cannot drift it."""
        model, dtype = self.network.model, self.network.hardware.dtype
        for name, weight in () if self._peft else model.named_parameters(remove_duplicate=False):
            if weight.requires_grad:
                yield name, dithered(weight.detach(), dtype)
        for name, module in model.named_modules():
            if isinstance(module, LoraLayer):
                yield f"{name}.weight", dithered(merged_weight(module), dtype)
                if module.bias is not None:  # vLLM loads a layer whole
                    yield f"{name}.bias", module.bias

    def fix_reference(self) -> None:
        self.reference = {name: weight.detach().clone() for name, weight in self.weights.items()}

    @contextmanager
    def as_reference(self) -> Iterator[None]:
        current = {name: weight.data for name, weight in self.weights.items()}
        try:
            for name, weight in self.weights.items():
                weight.data = self.reference[name]
            yield
        finally:
            for name, weight in self.weights.items():
                weight.data = current[name]

    def save(self, folder: Path) -> None:
        """Writes a PEFT adapter or, after full fine-tuning, a `transformers` model."""
        if self._peft:
            self._peft.save_pretrained(str(folder), save_embedding_layers=False)
        else:
            self.network.model.save_pretrained(folder)
            self.chat.tokenizer.save_pretrained(folder)

    def load(self, folder: Path) -> None:
        if self._peft:
            adapter = read_tensors(folder / "adapter_model.safetensors")
            own = get_peft_model_state_dict(self._peft, save_embedding_layers=False)
            require(
                {name: w.shape for name, w in adapter.items()} == {name: w.shape for name, w in own.items()},
                f"the adapter in {folder} was trained with another model or other policy settings",
            )
            set_peft_model_state_dict(self._peft, adapter)
        else:
            self.network.model.load_state_dict(load_model(str(folder), torch.float32).state_dict())
        self.changed()


def inference_copy(network: Network) -> Network:
    """Without adapters, and all in the working precision. Embeddings that do not learn are shared."""
    model, dtype = network.model, network.hardware.dtype
    embeddings = model.get_input_embeddings().weight
    stand_ins: dict[int, Any] = {id(embeddings): embeddings}
    if not any(isinstance(module, LoraLayer) for module in model.modules()):
        stand_ins |= {
            id(w): nn.Parameter(w.detach().to(dtype, copy=True), False) for w in model.parameters() if w.requires_grad
        }
    for module in model.modules():
        if isinstance(module, LoraLayer):
            stand_ins[id(module)] = copy.deepcopy(module.get_base_layer())
    twin = copy.copy(network)
    vars(twin).pop("sizes", None)
    twin.model = copy.deepcopy(model, stand_ins)
    del stand_ins  # or they would outlive their joint copies
    prepack(twin)
    claim_weights(twin, but=model)
    vars(network).pop("sizes", None)
    return twin


def chosen_blocks(network: Network, layers: list[int] | None) -> list[nn.Module]:
    model, blocks, count = network.model, network.blocks, len(network.blocks)
    require(
        all(-count <= layer < count for layer in layers or ()),
        f"policy.layers is {layers}, but {model.name_or_path} has the blocks 0 to {count - 1}",
    )
    return [blocks[layer] for layer in layers or range(count)]


def add_lora(model: Any, blocks: list[nn.Module], settings: PolicySettings, dtype: torch.dtype) -> Any:
    linear = {module for block in blocks for module in block.modules() if isinstance(module, nn.Linear | Conv1D)}
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.rank,
        lora_alpha=settings.alpha,
        target_modules=[name for name, module in model.named_modules() if module in linear],
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in linear),
    )
    import_bitsandbytes()
    adapted = get_peft_model(model, config).eval()
    for module in model.modules():
        if isinstance(module, LoraLayer):
            module.cast_input_dtype_enabled = False  # autocast lowers the small adapter instead of raising every input
            streamline(module, dtype)
    return adapted
