from dataclasses import replace

import pytest
import torch
from peft import PeftModel

from sparring.learn.critic import ValueHead
from sparring.learn.learner import Learner
from sparring.learn.settings import LearnSettings, PPOSettings
from sparring.model.packing import Row
from tests import tiny
from tests.learn.test_learner import Largest, gradient


def make_learner(model, policy=None, learn=None, ppo=None, **hardware):
    policy = tiny.make_policy(model, policy, **hardware)
    return Learner(policy, LearnSettings(**learn or {}), ppo=PPOSettings(**ppo or {}))


def warm(learner):
    """Stands for a critic that has learned something."""
    torch.manual_seed(0)
    with torch.no_grad():
        learner.critic.head.weight += 0.5 * torch.randn(64)


def all_weights(learner):
    return [*learner.policy.weights.values(), *learner.critic.head.parameters()]


def test_the_reward_lands_on_the_last_token_of_a_seats_last_turn(model):
    learner = make_learner(model, ppo={"gamma": 0.5})
    one, two, three = tiny.sample_batch(learner.policy)[:3]  # of that many tokens
    batch = [replace(two, advantage=8, last_turn=False), replace(one, advantage=8), replace(three, advantage=-4)]
    estimated, _ = learner.critic.estimate(batch)
    assert [v for t in estimated for v in t.estimates.values] == pytest.approx([7 / 6] * 6)  # the mean return
    assert [r for t in estimated for r in t.estimates.returns] == pytest.approx([2, 4, 8, -1, -2, -4])
    returns = torch.tensor([2.0, 4, 8, -1, -2, -4])
    whitened = (returns - returns.mean()) / returns.std(correction=0)
    assert [a for t in estimated for a in t.token_advantages] == pytest.approx(whitened.tolist(), abs=1e-3)


def test_without_discount_every_return_is_the_reward_whatever_the_critic_says(model):
    learner = make_learner(model)
    batch = tiny.sample_batch(learner.policy)
    learner.critic.estimate(batch)
    warm(learner)
    estimated, explained = learner.critic.estimate(batch)
    values = torch.tensor([value for t in estimated for value in t.estimates.values])
    rewards = torch.tensor([t.advantage for t in batch for _ in t.logprobs])
    assert values.std() > 0.1 and float(values.mean()) == pytest.approx(float(rewards.mean()))
    assert [r for t in estimated for r in t.estimates.returns] == pytest.approx(rewards.tolist())
    assert explained == pytest.approx(1 - float((rewards - values).var() / rewards.var()), abs=1e-5)


def test_a_batch_of_tied_rewards_has_no_advantages_but_still_teaches_the_critic(model):
    learner = make_learner(model)
    warm(learner)
    batch = [replace(t, advantage=0.3) for t in tiny.sample_batch(learner.policy)]
    before = learner.critic.head.weight.clone()
    metrics = learner.update(batch, step=1)
    assert metrics["policy_loss"] == metrics["explained_variance"] == 0
    assert metrics["value_loss"] > 0 and not torch.equal(learner.critic.head.weight, before)


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("fast_path", [True, False])
def test_losses_and_gradients_equal_those_of_a_naive_ppo(model, tmp_path, method, fast_path):
    ppo = {"value_clip": 0.1, "value_weight": 0.7}
    learner = make_learner(model, {"method": method}, ppo=ppo, fast_path=fast_path)
    head, batch = learner.critic.head, tiny.sample_batch(learner.policy)
    learner.critic.estimate(batch)
    warm(learner)
    batch, _ = learner.critic.estimate(batch)
    tiny.disturb(learner.policy, 0.01)  # off policy, so that both clips act
    learner.policy.save(tmp_path)
    naive = tiny.load_stock(tmp_path if method == "full" else model)
    if method == "lora":
        naive = PeftModel.from_pretrained(naive, tmp_path, is_trainable=True)
    weight = head.weight.detach().clone().requires_grad_()

    terms = []
    for t in batch:
        states = naive(torch.tensor([t.row.prompt + t.row.completion]), output_hidden_states=True).hidden_states[-1]
        for place, logprob in enumerate(tiny.stock_logprobs(naive, t.row)):
            state = (states[0, len(t.row.prompt) - 1 + place] - head.centre) / head.scale
            value = state @ weight / state.norm() + head.level
            old, target, advantage = (column[place] for column in vars(t.estimates).values())
            held = old + (value - old).clamp(-0.1, 0.1)
            ratio = (logprob - t.logprobs[place]).exp()
            kept = ratio.clamp(max=1.2) if advantage > 0 else ratio.clamp(min=0.8)
            error = max(abs(value - target), abs(held - target))
            terms.append(torch.stack([-kept * advantage, error**2 / 2, abs(value - old) > 0.1]))
    policy_loss, value_loss, values_clipped = torch.stack(terms).mean(0)
    (policy_loss + 0.7 * value_loss).backward()

    metrics = learner.accumulate(batch)
    assert 0 < values_clipped < 1 and 0 < metrics["clipped_share"] < 1
    expected = [policy_loss.item(), value_loss.item(), (policy_loss + 0.7 * value_loss).item()]
    assert [metrics[name] for name in ("policy_loss", "value_loss", "loss")] == pytest.approx(expected, abs=1e-5)
    trained = [*(w for w in naive.parameters() if w.requires_grad), weight]
    torch.testing.assert_close(gradient(all_weights(learner)), gradient(trained), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("rows", [1, 3])
def test_the_gradient_does_not_depend_on_the_micro_batch(model, rows):
    whole, split = make_learner(model), make_learner(model)
    split.policy.network.micro_batches = lambda some: [
        range(len(some))[n : n + rows] for n in range(0, len(some), rows)
    ]
    batch, metrics = tiny.sample_batch(whole.policy), []
    for learner in (whole, split):
        learner.critic.estimate(batch)
        warm(learner)
        metrics.append(learner.accumulate(learner.critic.estimate(batch)[0]))
    assert metrics[1] == pytest.approx(metrics[0], abs=1e-5)
    assert gradient(whole.critic.head.parameters()).norm() > 0.01
    torch.testing.assert_close(gradient(all_weights(split)), gradient(all_weights(whole)), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("fast_path", [True, False])
def test_old_values_cost_one_pass_and_no_logits(model, fast_path):
    learner = make_learner(model, fast_path=fast_path)
    batch, passes = tiny.sample_batch(learner.policy), []
    learner.policy.network.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    with Largest() as largest:
        learner.critic.estimate(batch)
    assert (len(passes), largest.rows) == (1, 0)


@pytest.mark.parametrize("policy", [{}, {"quantize": "nf4"}, {"method": "full"}])
@pytest.mark.parametrize("fast_path", [True, False])
def test_a_step_updates_both_the_policy_and_an_fp32_critic(model, policy, fast_path):
    learner = make_learner(model, policy, {"epochs": 2}, precision="bf16", fast_path=fast_path)
    before = [weight.clone() for weight in all_weights(learner)]
    learner.update(tiny.sample_batch(learner.policy), step=1)
    for old, weight in zip(before, all_weights(learner), strict=True):
        assert weight.dtype == torch.float32 and not torch.equal(old, weight)


def test_a_cold_critics_errors_do_not_shrink_the_policys_gradient(model):
    gradients = []
    for scale in (1, 1000):
        learner = make_learner(model)
        weights = learner.policy.weights.values()
        learner.optimizer.algorithm.register_step_pre_hook(
            lambda *_, weights=weights: gradients.append(gradient(weights))
        )
        learner.update([replace(t, advantage=t.advantage * scale) for t in tiny.sample_batch(learner.policy)], step=1)
    assert gradients[0].norm() > 0.1
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_the_head_reads_through_huge_and_constant_dimensions():
    torch.manual_seed(0)
    plain, weight = torch.randn(200, 16), torch.randn(16)
    values = []
    for states in (plain, plain * torch.tensor([20.0] + [1.0] * 15) + 300):
        head = ValueHead(16)
        head.calibrate(states.mean(0), states.var(0))
        head.weight.data = weight
        values.append(head(states))
    assert torch.corrcoef(torch.stack(values))[0, 1] > 0.99
    assert head(1e6 * plain).abs().max() <= weight.norm()


def test_the_critic_soon_tells_prompts_that_pay_from_those_that_do_not(model):
    learner = make_learner(model)
    batch = [replace(t, advantage=5.0 + (len(t.row.prompt) > 20)) for t in tiny.sample_batch(learner.policy)]
    explained = [learner.update(batch, step)["explained_variance"] for step in range(1, 21)]
    assert explained[0] == pytest.approx(0) and explained[-1] > 0.7


def test_a_checkpoint_restores_policy_and_critic_and_the_adapter_holds_no_critic(model, tmp_path):
    first, second = make_learner(model), make_learner(model)
    first.update(tiny.sample_batch(first.policy), step=1)
    first.save(tmp_path)
    second.load(tmp_path)
    torch.testing.assert_close(second.policy.weights, first.policy.weights, atol=0, rtol=0)
    torch.testing.assert_close(second.critic.head.state_dict(), first.critic.head.state_dict(), atol=0, rtol=0)
    tiny.make_policy(model).load(tmp_path)  # which refuses an adapter with any other tensor in it


@pytest.mark.parametrize("ppo", [None, PPOSettings()])
def test_replay_adds_the_weighted_likelihood_of_its_rows_once_in_each_epoch(model, ppo):
    rows = [Row((5, 6, 7), (8, 9, 10, 11)), Row((5, 9), (20,))]  # fewer than minibatches
    settings = LearnSettings(learning_rate=1e-12, minibatches=3, replay_weight=0.4, max_grad_norm=1e9)

    def update(replay):
        learner, seen = Learner(tiny.make_policy(model, {"method": "full"}), settings, ppo=ppo), []
        learner.optimizer.algorithm.register_step_pre_hook(
            lambda *_: seen.append(gradient(learner.policy.weights.values()))
        )
        return learner.update(tiny.sample_batch(learner.policy), 1, replay), torch.stack(seen).mean(0)

    (without, plain), (metrics, mixed) = update(()), update(rows)
    stock = tiny.load_stock(model)
    surprise = -torch.cat([tiny.stock_logprobs(stock, row) for row in rows]).mean()
    (0.4 * surprise).backward()
    assert "replay_loss" not in without
    assert metrics["replay_loss"] == pytest.approx(surprise.item(), abs=1e-4)
    assert metrics["loss"] - without["loss"] == pytest.approx(0.4 * surprise.item(), abs=1e-4)
    torch.testing.assert_close(mixed - plain, gradient(stock.parameters()), atol=1e-5, rtol=1e-3)
