"""Fused blocks, on their portable operations. `benchmarks/gpu_checks.py` checks the GPU's kernels."""

import logging
import weakref

import pytest
import torch
import torch.nn.functional as F

from sparring.model import attention, fusion, portable, prepacked
from sparring.model.loading import load_network
from sparring.model.logprobs import score
from sparring.model.packing import Row
from tests import tiny

ROWS = [Row(ids[:-4], ids[-4:]) for ids in tiny.random_prompts([5, 9, 20], stem=3)]
MANY = [Row(ids[:-4], ids[-4:]) for ids in tiny.random_prompts([400] * 3)]  # enough for the norm's other form


@pytest.mark.parametrize(
    ("architecture", "method"), [("llama", "lora"), ("qwen2", "lora"), ("qwen2", "full"), ("qwen3", "full")]
)
@pytest.mark.parametrize("rows", [ROWS, MANY], ids=["few", "many"])
def test_fused_blocks_give_the_stock_states_and_gradients_and_the_copy_follows(
    tmp_path, monkeypatch, architecture, method, rows
):
    path = tiny.make_model(tmp_path, architecture)
    stock = tiny.load_stock(path)
    for name, weight in stock.named_parameters():
        if name.endswith(("bias", "norm.weight")):  # they start as zeros and ones, which would hide their omission
            weight.data += 0.3 * torch.randn_like(weight)
    stock.save_pretrained(path)
    fused = tiny.make_policy(path, {"method": method})
    monkeypatch.setattr(fusion, "FAMILIES", ())
    plain = tiny.make_policy(path, {"method": method})
    assert fused.network.fused and not plain.network.fused
    assert list(fused.network.model.state_dict()) == list(plain.network.model.state_dict())

    results = []
    for policy in (fused, plain):
        torch.manual_seed(1)
        tiny.disturb(policy)
        states = policy.network.states(rows)
        gradients = torch.autograd.grad(states, list(policy.weights.values()), torch.randn_like(states))
        with torch.no_grad():
            results.append([states, policy.sampler.network.states(rows), *gradients])
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


def test_joining_projections_frees_each_blocks_parts_before_the_next(model, monkeypatch):
    network = load_network(model, tiny.make_policy(model).network.hardware, None)
    first, alive, join = weakref.ref(network.blocks[0].mlp.up_proj), [], prepacked._join
    monkeypatch.setattr(prepacked, "_join", lambda *parts: (join(*parts), alive.append(first() is not None)))
    prepacked.prepack(network)
    assert alive[0] and not alive[-1]


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("architecture", "gate", "reason"),
    [
        ("llama", no_compiler, "C compiler"),
        ("llama", lambda gate, up: gate * up, "off the stock forward"),
    ],
)
def test_operations_that_fail_or_differ_are_left_out_and_the_log_says_so(
    tmp_path, caplog, monkeypatch, architecture, gate, reason
):
    path = tiny.make_model(tmp_path, architecture)
    with caplog.at_level(logging.WARNING):
        monkeypatch.setattr(portable, "gate", gate)
        network = tiny.make_policy(path).network
    assert network.fast and not network.fused
    assert "without fused blocks" in caplog.text and reason in caplog.text
    expected = [tiny.stock_logprobs(tiny.load_stock(path), row) for row in ROWS]
    torch.testing.assert_close(score(network, ROWS), expected, atol=1e-4, rtol=0)


def test_short_attention_in_bf16_has_the_result_and_gradients_of_torchs_own():
    torch.manual_seed(0)
    states = [(3 * torch.randn(2, 2, length, 16)).bfloat16().requires_grad_() for length in (6, 9, 9)]
    bias, pull = torch.full((2, 1, 6, 9), -torch.inf).triu(4), torch.randn(2, 2, 6, 16)
    with torch.autocast("cpu", torch.bfloat16):
        ours = attention.SpelledOut.apply(*states, bias.bfloat16(), 0.25)
    exact = F.scaled_dot_product_attention(*(each.double() for each in states), bias.double())
    for found, expected in zip(*((out, *torch.autograd.grad(out, states, pull)) for out in (ours, exact)), strict=True):
        assert (found - expected).norm() < 0.02 * expected.norm()
