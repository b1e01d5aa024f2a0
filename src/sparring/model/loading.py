"""Loads weights and tokenizers, from a folder or the Hugging Face Hub."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from sparring.errors import UsageError, require
from sparring.model.chat import Chat, text_tokenizer
from sparring.model.hardware import Hardware
from sparring.model.hub import explained, source
from sparring.model.memory import SMALLER, keep_freed_memory
from sparring.model.network import Network
from sparring.model.prepacked import PrepackedLinear, prepack
from sparring.model.quantized import prepare, quantization
from sparring.model.sampler import Sampler

# Its bars for loading weights would clutter logs. The Hub's bars for downloads stay.
set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))


def load_model(name: str, dtype: torch.dtype, quantize: str | None = None, **placement: Any) -> Any:
    """On the CPU, unless `placement` says otherwise."""
    options = {"device_map": {"": "cpu"}} | placement
    if quantize:
        options["quantization_config"] = quantization(quantize, dtype)
    with explained(name):
        model: Any = AutoModelForCausalLM.from_pretrained(source(name), dtype=dtype, **options)
    model.name_or_path = model.config.name_or_path = name  # an adapter names its base by this
    prepare(model)
    if quantize:
        _unmap(model)
    return model.requires_grad_(False)


def _unmap(model: nn.Module) -> None:
    """On a CPU, a weight that is still mapped from its file keeps the pages of those that were converted."""
    for weight in model.parameters():
        if weight.is_cpu and weight.is_floating_point():
            weight.data = weight.data.clone()


def load_network(name: str, hardware: Hardware, quantize: str | None, dtype: torch.dtype | None = None) -> Network:
    rooms = {device.index: max(0, hardware.budget.room(device)) for device in hardware.devices}
    placement: dict[str, Any] = {"device_map": {"": hardware.device}}
    if hardware.spread:  # a balanced map gives no GPU more than its equal share, even if the others are too small
        even = min(rooms.values()) > 0.8 * max(rooms.values())
        limits = {index: int(0.9 * room) for index, room in rooms.items()}
        placement = {"device_map": "balanced" if even else "sequential", "max_memory": limits}
    model = load_model(name, dtype or hardware.dtype, quantize, **placement)
    require(not any(w.is_meta for w in model.parameters()), f"{name} does not fit on its GPUs; name more, or {SMALLER}")
    hardware.budget.models[hardware.device] += 1
    if not hardware.gpu and not hardware.settings.memory_gib:
        keep_freed_memory()
    with hardware.current():
        return Network(model, hardware)


def claim_weights(network: Network, but: nn.Module | None = None) -> None:
    hardware, shared = network.hardware, set(_weights(but)) if but else set()
    own = set(_weights(network.model)) - shared
    hardware.budget.claim(own)
    hardware.budget.claim((weight for weight in own if weight.dtype == torch.uint8), 1 / 8)  # NF4's scales
    limit = hardware.settings.memory_gib
    require(not limit or hardware.room > 0, f"the weights alone exceed hardware.memory_gib, {limit}; {SMALLER}")


def _weights(model: nn.Module) -> Iterator[Tensor]:
    yield from model.parameters()
    yield from (module.weight for module in model.modules() if isinstance(module, PrepackedLinear))


def read_tensors(file: Path) -> dict[str, Tensor]:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise UsageError(f"cannot read {file} ({error}); move that checkpoint away to use the one before it") from error


def load_chat(name: str, model: Any) -> Chat:
    return Chat(_load_tokenizer(name), model)


def load_token_counter(name: str) -> Callable[[str], int]:
    """It counts as `Chat.encode` does, and needs no weights."""
    tokenizer = text_tokenizer(_load_tokenizer(name, weights=False))
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def _load_tokenizer(name: str, weights: bool = True) -> Any:
    with explained(name):
        tokenizer: Any = AutoTokenizer.from_pretrained(source(name, weights))
    # Without its files, transformers makes an empty one.
    require(tokenizer.encode("a", add_special_tokens=False), f"{name} has no tokenizer files")
    return tokenizer


def load_frozen(name: str, hardware: Hardware, quantize: str | None = None) -> tuple[Sampler, Chat]:
    network = load_network(name, hardware, quantize)
    prepack(network)
    _unmap(network.model)
    claim_weights(network)
    chat = load_chat(name, network.model)
    return Sampler(network, chat.stop_ids), chat
