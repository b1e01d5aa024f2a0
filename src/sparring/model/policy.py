"""The trained model: which weights learn, the copy that samples, the reference for KL, and the weights on disk."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from sparring.errors import require
from sparring.model.hardware import Hardware
from sparring.model.loading import load_chat, load_model, read_tensors
from sparring.model.lora import streamline
from sparring.model.network import Network
from sparring.model.prepacked import PrepackedLinear, prepack
from sparring.model.sampler import Sampler
from sparring.model.settings import PolicySettings


class Policy:
    def __init__(self, name: str, settings: PolicySettings, hardware: Hardware, seed: int) -> None:
        full = settings.method == "full"
        model = load_model(name, hardware.device, torch.float32 if full else hardware.dtype, settings.quantize)
        self.chat = load_chat(name, model)
        self.network = Network(model, hardware)
        # 4-bit weights cannot absorb an adapter, so there the sampler runs on the learner's network.
        sampling = self.network if settings.quantize else inference_copy(self.network, share_embeddings=not full)
        self._sampler = Sampler(sampling, self.chat.stop_ids)

        scope = chosen_blocks(model, settings.layers)
        self._peft = None
        if full:
            for part in scope if settings.layers else [model]:
                part.requires_grad_()
        else:
            torch.manual_seed(seed)
            self._peft = add_lora(model, scope, settings, self.network.fused)
        for weight in model.parameters():
            if weight.requires_grad or full:
                weight.data = weight.data.to(torch.float32 if weight.requires_grad else hardware.dtype)
        self.weights: dict[str, Tensor] = {name: w for name, w in model.named_parameters() if w.requires_grad}
        self.reference: dict[str, Tensor] = {}
        """The trained weights as they were when reinforcement learning began. Kept only if KL needs them."""
        self._stale = False

    def changed(self) -> None:
        """To be called after the weights are updated."""
        self._stale = True

    @property
    def sampler(self) -> Sampler:
        """Always samples from the current weights."""
        if self._stale and self._sampler.network is not self.network:
            self._refresh(self._sampler.network.model)
        self._stale = False
        return self._sampler

    @torch.no_grad()
    def _refresh(self, target: nn.Module) -> None:
        """Writes base + adapter into the copy. The base is only ever read, so rounding cannot drift it."""
        for name, weight in self._effective_weights():
            owner, _, attribute = name.rpartition(".")
            module = target.get_submodule(owner)
            if isinstance(module, PrepackedLinear) and attribute == "weight":
                module.load(weight.to(module.weight.dtype))
            else:
                getattr(module, attribute).copy_(weight)  # in place: CUDA graphs hold the address

    def _effective_weights(self) -> Iterator[tuple[str, Tensor]]:
        model = self.network.model
        if not self._peft:
            yield from ((name, w) for name, w in model.named_parameters(remove_duplicate=False) if w.requires_grad)
        for name, module in model.named_modules():
            if isinstance(module, LoraLayer):
                lora: Any = module
                yield f"{name}.weight", lora.get_delta_weight("default").add_(lora.weight)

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
            self.network.model.load_state_dict(load_model(str(folder), torch.device("cpu"), torch.float32).state_dict())
        self.changed()


def inference_copy(network: Network, share_embeddings: bool) -> Network:
    embeddings = network.model.get_input_embeddings().weight
    twin = copy.copy(network)
    twin.model = copy.deepcopy(network.model, {id(embeddings): embeddings} if share_embeddings else {})
    for weight in twin.model.parameters():
        weight.data = weight.data.to(network.hardware.dtype)
    prepack(twin)
    return twin


def chosen_blocks(model: Any, layers: list[int] | None) -> list[nn.Module]:
    count = model.config.get_text_config().num_hidden_layers
    blocks = next(part for part in model.modules() if isinstance(part, nn.ModuleList) and len(part) == count)
    require(
        all(-count <= layer < count for layer in layers or ()),
        f"policy.layers is {layers}, but {model.name_or_path} has the blocks 0 to {count - 1}",
    )
    return [blocks[layer] for layer in layers or range(count)]


def add_lora(model: Any, blocks: list[nn.Module], settings: PolicySettings, fused: bool) -> Any:
    linear = {module for block in blocks for module in block.modules() if isinstance(module, nn.Linear | Conv1D)}
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.rank,
        lora_alpha=settings.alpha,
        target_modules=[name for name, module in model.named_modules() if module in linear],
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in linear),
    )
    adapted = get_peft_model(model, config).eval()
    for module in model.modules():
        if isinstance(module, LoraLayer):
            module.cast_input_dtype_enabled = False  # autocast lowers the small adapter instead of raising every input
            if fused:
                streamline(module)
    return adapted
