"""Tiny random models, saved as real model folders, and the stock forward as the reference for everything."""

import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from sparring.learn.learner import Trajectory
from sparring.model.draws import Sampling
from sparring.model.hardware import Hardware
from sparring.model.packing import Row
from sparring.model.policy import Policy
from sparring.model.sampler import Request
from sparring.model.settings import HardwareSettings, PolicySettings

START, END, PAD, TOOL = 0, 1, 2, 3
VOCABULARY = 261
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def make_tokenizer(template=TEMPLATE):
    """One token per byte, and one merge, so that "ab" has a canonical and a non-canonical spelling."""
    pieces = ["<|start|>", "<|end|>", "<|pad|>", "<tool_call>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, [("a", "b")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(pieces[:3])
    backend.add_tokens(["<tool_call>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", pad_token="<|pad|>", chat_template=template
    )


def make_model(folder, architecture="llama", generation=None, template=TEMPLATE, **options):
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 1024,
        "initializer_range": 0.1,
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": END,
        "pad_token_id": PAD,
    }
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **shape | options))
    model.generation_config.update(**generation or {})
    model.save_pretrained(folder)
    make_tokenizer(template).save_pretrained(folder)
    return str(folder)


def make_policy(path, policy=None, **hardware):
    settings = HardwareSettings(**{"device": "cpu", "precision": "fp32"} | hardware)
    return Policy(path, PolicySettings(**policy or {}), Hardware.detect(settings), seed=0)


def disturb(policy, size=0.05):
    """Stands for a large update."""
    with torch.no_grad():
        for weight in policy.weights.values():
            weight += size * torch.randn_like(weight)
    policy.changed()


def load_stock(path):
    return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, attn_implementation="eager").eval()


def stock_distribution(model, row, temperature=1.0):
    logits = model(input_ids=torch.tensor([row.prompt + row.completion])).logits[0]
    return (logits[len(row.prompt) - 1 : -1] / temperature).log_softmax(-1)


def stock_logprobs(model, row, temperature=1.0):
    return stock_distribution(model, row, temperature)[range(len(row.completion)), row.completion]


def random_prompts(lengths, stem=0, seed=0):
    chance = random.Random(seed)
    start = chance.choices(range(4, VOCABULARY), k=stem)
    return [tuple(start + chance.choices(range(4, VOCABULARY), k=length)) for length in lengths]


def requests_for(prompts, each):
    return [Request(prompt, seed) for seed, prompt in enumerate(prompts * each)]


def sample_batch(policy, temperature=1.0, lengths=(3, 9, 20), each=3, max_tokens=12):
    """Ragged trajectories with advantages of both signs, and some of zero."""
    requests = requests_for(random_prompts(lengths, stem=4), each)
    samples = policy.sampler.sample(requests, Sampling(max_tokens, temperature))
    return [
        Trajectory(Row(request.prompt, sample.ids[: 1 + n]), sample.logprobs[: 1 + n], temperature, n % 4 - 1.0)
        for n, (request, sample) in enumerate(zip(requests, samples, strict=True))
    ]
