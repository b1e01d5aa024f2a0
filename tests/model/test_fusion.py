"""What surrounds the GPU's kernels, with PyTorch in their place. `benchmarks/gpu_checks.py` checks the kernels."""

import logging
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from sparring.model import kernels
from sparring.model.hardware import Hardware
from sparring.model.logprobs import score
from sparring.model.packing import Row
from tests import tiny

ROWS = [Row(ids[:-4], ids[-4:]) for ids in tiny.random_prompts([5, 9, 20], stem=3)]
STAND_INS = {
    "Norm": lambda hidden, weight, epsilon: F.rms_norm(hidden, weight.shape, weight, epsilon),
    "Gate": lambda gate, up: F.silu(gate) * up,
    "Rotary": lambda query, key, cos, sin: apply_rotary_pos_emb(query, key, cos[0], sin[0]),
}


@pytest.fixture
def fused_policy(monkeypatch):
    def make(path, policy=None, **replaced):
        for name, function in (STAND_INS | replaced).items():
            monkeypatch.setattr(kernels, name, SimpleNamespace(apply=function), raising=False)
        with monkeypatch.context() as patch:
            patch.setattr(Hardware, "kernels", True)
            return tiny.make_policy(path, policy)

    return make


@pytest.mark.parametrize(
    ("architecture", "method"), [("llama", "lora"), ("qwen2", "lora"), ("qwen2", "full"), ("qwen3", "full")]
)
def test_fused_blocks_give_the_stock_states_and_gradients_and_the_copy_follows(
    tmp_path, fused_policy, architecture, method
):
    path = tiny.make_model(tmp_path, architecture)
    stock = tiny.load_stock(path)
    for name, weight in stock.named_parameters():
        if name.endswith(("bias", "norm.weight")):  # they start as zeros and ones, which would hide their omission
            weight.data += 0.3 * torch.randn_like(weight)
    stock.save_pretrained(path)
    fused, plain = fused_policy(path, {"method": method}), tiny.make_policy(path, {"method": method})
    assert fused.network.fused and not plain.network.fused
    assert list(fused.network.model.state_dict()) == list(plain.network.model.state_dict())

    results = []
    for policy in (fused, plain):
        torch.manual_seed(1)
        tiny.disturb(policy)
        states = policy.network.states(ROWS)
        gradients = torch.autograd.grad(states, list(policy.weights.values()), torch.randn_like(states))
        with torch.no_grad():
            results.append([states, policy.sampler.network.states(ROWS), *gradients])
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("architecture", "gate", "reason"),
    [
        ("llama", no_compiler, "C compiler"),
        ("llama", lambda gate, up: gate * up, "off the stock forward"),
        ("phi3", STAND_INS["Gate"], "serve only"),
    ],
)
def test_kernels_that_fail_differ_or_do_not_apply_are_left_out_and_the_log_says_so(
    tmp_path, caplog, fused_policy, architecture, gate, reason
):
    path = tiny.make_model(tmp_path, architecture)
    with caplog.at_level(logging.WARNING):
        network = fused_policy(path, Gate=gate).network
    assert network.fast and not network.fused
    assert "without GPU kernels" in caplog.text and reason in caplog.text
    expected = [tiny.stock_logprobs(tiny.load_stock(path), row) for row in ROWS]
    torch.testing.assert_close(score(network, ROWS), expected, atol=1e-4, rtol=0)
