"""vLLM as the policy's sampler. These run only where it is installed; docs/scaling.md says how."""

from importlib.util import find_spec

import pytest
import torch

from sparring.learn.learner import Learner
from sparring.learn.settings import LearnSettings
from sparring.model.draws import Sampling
from sparring.model.logprobs import score
from sparring.model.packing import Row
from sparring.model.sampler import Request
from tests import tiny

pytestmark = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    generation = {"do_sample": True, "top_k": 1, "repetition_penalty": 5.0}
    shape = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "dtype": torch.bfloat16}
    model = tiny.make_model(tmp_path_factory.mktemp("model"), "qwen2", generation, **shape)
    return tiny.make_policy(model, sampler="vllm", precision="bf16")


def gap(batch, network):
    scored = score(network, [trajectory.row for trajectory in batch], batch[0].temperature)
    return (torch.cat(scored) - torch.tensor([logprob for t in batch for logprob in t.logprobs])).abs().mean()


def test_it_follows_an_update_that_is_too_small_for_its_weights(policy):
    requests = tiny.requests_for(tiny.random_prompts([20] * 512), 1)
    before = policy.sampler.sample(requests, Sampling(1, 0))
    rows = [Row(request.prompt, sample.ids) for request, sample in zip(requests, before, strict=True)]
    scored = torch.cat(score(policy.network, rows))
    Learner(policy, LearnSettings()).imitate(rows, learning_rate=1e-4)
    learned = torch.cat(score(policy.network, rows)) - scored
    after = policy.sampler.sample(requests, Sampling(1, 0))
    sampled = torch.tensor([new.logprobs[0] - old.logprobs[0] for new, old in zip(after, before, strict=True)])
    assert learned.mean() > 0.002 and sampled.mean() == pytest.approx(learned.mean(), rel=0.25)


def test_it_follows_each_update_at_the_learners_temperature(policy):
    learner = Learner(policy, LearnSettings(learning_rate=0.01))
    for step in (1, 2, 3):
        batch = tiny.sample_batch(policy, temperature=0.7)
        assert gap(batch, policy.network) < 0.05
        learner.update(batch, step)
        assert gap(batch, policy.network) > 0.3


def test_seeds_decide_the_samples_and_the_models_own_settings_do_not(policy):
    requests = tiny.requests_for(tiny.random_prompts([9]), 6)
    first, again = ([sample.ids for sample in policy.sampler.sample(requests, Sampling(4))] for _ in range(2))
    assert first == again and len(set(first)) == 6


def test_completions_end_as_with_the_built_in_sampler(policy, monkeypatch):
    [prompt] = tiny.random_prompts([9])
    monkeypatch.setattr(policy.sampler, "stop_ids", frozenset())
    whole, stopped = policy.sampler.sample(
        [Request(prompt), Request(prompt, finished=lambda ids: len(ids) == 3)], Sampling(8, 0)
    )
    assert (len(whole.ids), whole.cut_off, stopped.ids, stopped.cut_off) == (8, True, whole.ids[:3], False)
    monkeypatch.setattr(policy.sampler, "stop_ids", {whole.ids[4]})
    [ended] = policy.sampler.sample([Request(prompt)], Sampling(8, 0))
    assert (ended.ids, ended.cut_off) == (whole.ids[: whole.ids.index(whole.ids[4]) + 1], False)
    [expected] = score(policy.network, [Row(prompt, ended.ids)])
    assert ended.logprobs == pytest.approx(expected.tolist(), abs=0.2)
