"""Sampler, learner and the stock forward must give the same numbers."""

import logging

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.model.draws import Sampling
from sparring.model.logprobs import score
from sparring.model.packing import Packed, Row
from tests import tiny


def assert_agreement(policy, stock, temperature, stem=0, tolerance=1e-4):
    requests = tiny.requests_for(tiny.random_prompts([1, 7, 30, 12], stem), each=3)
    samples = policy.sampler.sample(requests, Sampling(20, temperature))
    rows = [Row(request.prompt, sample.ids) for request, sample in zip(requests, samples, strict=True)]
    for row, sample, learned in zip(rows, samples, score(policy.network, rows, temperature), strict=True):
        expected = tiny.stock_logprobs(stock, row, temperature)
        torch.testing.assert_close(torch.tensor(sample.logprobs), expected, atol=tolerance, rtol=0)
        torch.testing.assert_close(learned, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("temperature", [0.6, 1.0, 1.3])
@pytest.mark.parametrize("stem", [0, 15])
@pytest.mark.parametrize("fast_path", [True, False])
def test_sampler_learner_and_stock_agree_at_any_temperature(model, temperature, stem, fast_path):
    policy = tiny.make_policy(model, fast_path=fast_path)
    assert policy.network.fast is fast_path
    assert_agreement(policy, tiny.load_stock(model), temperature, stem)


def test_they_agree_when_the_work_is_cut_into_small_pieces(model):
    policy = tiny.make_policy(model, micro_batch_tokens=16, sampling_rows=2)
    assert_agreement(policy, tiny.load_stock(model), 1.0, stem=5)


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "gpt2", "phi3"])
def test_common_architectures_take_the_fast_path(tmp_path, architecture):
    path = tiny.make_model(tmp_path, architecture)
    policy = tiny.make_policy(path)
    assert policy.network.fast
    assert_agreement(policy, tiny.load_stock(path), 0.8)


@pytest.mark.parametrize(
    ("architecture", "options", "reason"),
    [
        ("mistral", {"sliding_window": 16}, "sliding window"),
        ("gemma2", {"layer_types": ["full_attention"] * 2, "final_logit_softcapping": 2.0}, "soft-caps"),
        ("gemma2", {"attn_logit_softcapping": 0.1, "sliding_window": 16}, "sliding_attention"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "conv layers"),
        ("granite", {"logits_scaling": 3.0}, "off the stock forward"),
    ],
)
def test_other_architectures_take_the_plain_path_and_the_log_says_so(tmp_path, caplog, architecture, options, reason):
    path = tiny.make_model(tmp_path, architecture, **options)
    with caplog.at_level(logging.WARNING):
        policy = tiny.make_policy(path)
    assert not policy.network.fast
    assert "plain" in caplog.text and reason in caplog.text
    assert_agreement(policy, tiny.load_stock(path), 0.8)


@pytest.fixture(scope="module")
def networks(model):
    return tiny.make_policy(model).network, tiny.load_stock(model)


few_ids = st.lists(st.integers(4, 6), min_size=1, max_size=6).map(tuple)  # so that prompts often share or nest


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.builds(Row, few_ids, few_ids), min_size=1, max_size=6))
def test_any_tree_of_rows_scores_as_each_row_does_alone(networks, rows):
    network, stock = networks
    for row, logprobs in zip(rows, score(network, rows), strict=True):
        torch.testing.assert_close(logprobs, tiny.stock_logprobs(stock, row), atol=1e-4, rtol=0)


def test_shared_tokens_are_packed_once():
    rows = [Row((1, 2, 3, 4), (7, 8)), Row((1, 2, 3, 4), (9, 9, 9)), Row((1, 2, 5), (6,))]
    packed = Packed(rows, torch.device("cpu"))
    assert packed.tokens.tolist() == [1, 2, 3, 4, 5, 7, 9, 9]
    assert packed.positions.tolist() == [0, 1, 2, 3, 2, 4, 4, 5]
