"""Loads weights and tokenizers, from a folder or the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from sparring.errors import UsageError, require
from sparring.model.chat import Chat
from sparring.model.hardware import Hardware
from sparring.model.network import Network
from sparring.model.prepacked import prepack
from sparring.model.sampler import Sampler


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise UsageError(
            f"cannot load the model {name!r}; give a model id on huggingface.co or a folder that holds one "
            f"(a gated model needs HF_TOKEN). The cause: {str(error).strip().splitlines()[0]}"
        ) from error


def load_model(name: str, device: torch.device, dtype: torch.dtype, quantize: str | None = None) -> Any:
    options = {}
    if quantize:
        require(find_spec("bitsandbytes"), "4-bit weights need bitsandbytes: pip install bitsandbytes")
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type=quantize, bnb_4bit_compute_dtype=dtype
        )
    with explained(name):
        model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map={"": device}, **options)
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):  # bitsandbytes would repack it, to a form without gradients
            module.support_avx512bf16_for_cpu = False
    return model.requires_grad_(False)


def read_tensors(file: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise UsageError(f"cannot read {file} ({error}); move that checkpoint away to use the one before it") from error


def load_chat(name: str, model: Any) -> Chat:
    with explained(name):
        chat = Chat(AutoTokenizer.from_pretrained(name), model)
    require(chat.encode("a"), f"{name} has no tokenizer files")  # transformers then makes an empty tokenizer
    return chat


def load_frozen(name: str, hardware: Hardware) -> tuple[Sampler, Chat]:
    network = Network(load_model(name, hardware.device, hardware.dtype), hardware)
    prepack(network)
    chat = load_chat(name, network.model)
    return Sampler(network, chat.stop_ids), chat
