"""Loads weights and tokenizers, from a folder or the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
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
    except (OSError, ValueError) as error:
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


def load_chat(name: str, model: Any) -> Chat:
    with explained(name):
        return Chat(AutoTokenizer.from_pretrained(name), model)


def load_frozen(name: str, hardware: Hardware) -> tuple[Sampler, Chat]:
    network = Network(load_model(name, hardware.device, hardware.dtype), hardware)
    prepack(network)
    chat = load_chat(name, network.model)
    return Sampler(network, chat.stop_ids), chat
