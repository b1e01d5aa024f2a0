"""Fitting a run into the memory at hand changes its speed, and not its result."""

import resource
from types import SimpleNamespace

import pytest
import torch
from workloads import QWEN_05B, QWEN_3B

from sparring.errors import UsageError
from sparring.learn.learner import Learner
from sparring.learn.settings import LearnSettings, PPOSettings
from sparring.model import budget
from sparring.model.budget import GIB, Sizes
from sparring.model.draws import Sampling
from sparring.model.loading import load_frozen
from sparring.model.memory import within_memory
from sparring.model.settings import HardwareSettings
from tests import tiny


def sizes(shape, room_gib, **settings):
    config = SimpleNamespace(**vars(shape))
    return Sizes.fitting(
        room_gib * GIB, config, HardwareSettings(**settings), gpu=True, itemsize=2, fused=False, models=2
    )


def test_a_roomy_gpu_stores_activations_and_a_tight_one_computes_them_again():
    roomy, tight = sizes(QWEN_05B, 70), sizes(QWEN_3B, 3)
    assert roomy.stored_tokens >= roomy.micro_batch_tokens > 8192 and roomy.sampling_rows == 512 > tight.sampling_rows
    assert tight.stored_tokens < 512 < tight.micro_batch_tokens < roomy.micro_batch_tokens
    assert tight.cache_tokens * 36 * 2 * 2 * 128 * 2 < 3 * GIB / 4  # blocks, keys and values, heads, width, bytes
    never = sizes(QWEN_3B, 3, activation_checkpointing=False)
    assert never.micro_batch_tokens == tight.stored_tokens and never.stored_tokens > 10**9


def gradient_and_stored_bytes(model, **hardware):
    policy, stored = tiny.make_policy(model, **hardware), []
    tiny.disturb(policy)
    batch = tiny.sample_batch(policy)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: stored.append(t.nbytes) or t.detach(), lambda t: t):
        Learner(policy, LearnSettings()).accumulate(batch)
    return torch.cat([weight.grad.flatten() for weight in policy.weights.values()]), sum(stored)


@pytest.mark.parametrize("fast_path", [True, False])
def test_checkpointing_stores_less_for_the_same_gradient(model, fast_path):
    (plain, much), (checkpointed, little) = (
        gradient_and_stored_bytes(model, fast_path=fast_path, activation_checkpointing=on) for on in (False, True)
    )
    torch.testing.assert_close(checkpointed, plain)
    assert little < much / 3


def test_the_sampler_keeps_its_keys_and_values_within_their_share(model):
    roomy, tight = (tiny.make_policy(model).sampler for _ in range(2))
    tight.network.sizes.cache_tokens = 200
    for each in (3, 1, 2):
        requests = tiny.requests_for(tiny.random_prompts([5, 9, 20, 30, 31, 40, 41]), each)
        assert [s.ids for s in tight.sample(requests, Sampling(8))] == [
            s.ids for s in roomy.sample(requests, Sampling(8))
        ]
        held = [sum(d.cache.layers[0][0][:, 0, :, 0].numel() for d in s._buffers.values()) for s in (tight, roomy)]
        assert held[0] <= 200 < held[1]


def weight_bytes(model):
    return sum(tensor.nbytes for tensor in model.state_dict().values())


def with_room(monkeypatch, size):
    monkeypatch.setattr(budget, "OVERHEAD", GIB - int(size))
    return {"memory_gib": 1}


def test_without_room_for_a_copy_the_sampler_shares_the_learners_weights(model, monkeypatch):
    roomy = tiny.make_policy(model)
    tight = tiny.make_policy(model, **with_room(monkeypatch, 2 * weight_bytes(roomy.network.model)))
    assert tight.sampler.network is tight.network and roomy.sampler.network is not roomy.network
    assert [t.row for t in tiny.sample_batch(tight)] == [t.row for t in tiny.sample_batch(roomy)]


def test_models_that_exceed_a_stated_budget_together_are_refused(model, monkeypatch):
    policy = tiny.make_policy(model, **with_room(monkeypatch, 1.9 * weight_bytes(tiny.load_stock(model))))
    with pytest.raises(UsageError, match=r"weights alone exceed hardware\.memory_gib.*quantize"):
        load_frozen(model, policy.network.hardware)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "adafactor"])
def test_an_offloaded_optimiser_takes_the_same_steps_also_after_loading(model, tmp_path, optimizer):
    def learner(offload):
        return Learner(
            tiny.make_policy(model, offload_optimizer=offload),
            LearnSettings(0.01, optimizer=optimizer),
            ppo=PPOSettings(),
        )

    plain, offloaded, loaded = learner(False), learner(True), learner(True)
    batch = tiny.sample_batch(plain.policy)
    for each in (plain, offloaded):
        each.update(batch, step=1)
    assert not set(offloaded.optimizer.algorithm.state) & set(offloaded.policy.weights.values())
    offloaded.save(tmp_path)
    loaded.load(tmp_path)
    for each in (plain, offloaded, loaded):
        each.update(batch, step=2)
        torch.testing.assert_close(each.policy.weights, plain.policy.weights, atol=0, rtol=0)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux enforces the limit")
def test_a_real_refusal_by_the_cpus_allocator_counts_as_out_of_memory():
    size, limits = [2**41], resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (2**40, limits[1]))
    try:
        assert len(within_memory(lambda: torch.empty(size[-1]), lambda: size.append(size[-1] >> 30) or "less")) == 2**11
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    with pytest.raises(RuntimeError, match="size"):
        within_memory(lambda: torch.ones(2) + torch.ones(3), lambda: pytest.fail("it is another error"))
