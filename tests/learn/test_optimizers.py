import pytest
import torch

from sparring.learn.learner import Learner
from sparring.learn.optimizers import ALGORITHMS
from sparring.learn.settings import LearnSettings, PPOSettings
from tests import tiny


def flat(learner):
    return torch.cat([weight.detach().flatten() for weight in learner.policy.weights.values()])


def learner_of(model, optimizer, ppo=None, **settings):
    return Learner(tiny.make_policy(model), LearnSettings(0.01, optimizer=optimizer, **settings), ppo=ppo)


@pytest.mark.parametrize("limit", [1e-3, 0.05, 1e6])
def test_the_applied_gradient_is_within_the_limit_and_the_logged_norm_is_from_before(model, limit):
    learner = learner_of(model, "sgd", max_grad_norm=limit)
    batch, before = tiny.sample_batch(learner.policy), flat(learner)
    learner.accumulate(batch)
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in learner.policy.weights.values()]).item()
    learner.policy.network.model.zero_grad()
    assert learner.update(batch, step=1)["grad_norm"] == pytest.approx(norm) and norm > 0.05
    assert (flat(learner) - before).norm().item() / 0.01 == pytest.approx(min(limit, norm), rel=1e-3)


@pytest.mark.parametrize(("schedule", "share"), [("constant", 1), ("linear", 0.7), ("cosine", 0.775)])
def test_the_step_taken_is_as_long_as_the_schedule_says(model, schedule, share):
    learner = learner_of(model, "sgd", schedule=schedule, horizon=4, max_grad_norm=0.01)
    before = flat(learner)
    assert learner.update(tiny.sample_batch(learner.policy), step=2)["learning_rate"] == pytest.approx(0.01 * share)
    assert (flat(learner) - before).norm().item() == pytest.approx(0.01 * share * 0.01, rel=1e-3)


def test_adafactor_moves_a_new_adapter_about_as_far_as_adamw(model):
    moves = []
    for learner in (learner_of(model, "adamw"), learner_of(model, "adafactor")):
        before = flat(learner)
        learner.update(tiny.sample_batch(learner.policy), step=1)
        moves.append((flat(learner) - before).norm().item())
    assert moves[1] == pytest.approx(moves[0], rel=0.3)


@pytest.mark.parametrize("saved", ALGORITHMS)
def test_a_loaded_optimizer_goes_on_as_it_would_have_and_another_starts_afresh(model, tmp_path, saved):
    first = learner_of(model, saved, PPOSettings())
    first.update(tiny.sample_batch(first.policy), step=1)
    first.save(tmp_path)
    batch = tiny.sample_batch(first.policy)
    first.update(batch, step=2)
    for name in ALGORITHMS:
        second = learner_of(model, name, PPOSettings())
        second.load(tmp_path)
        assert bool(second.optimizer.state()) == (name == saved)
        second.update(batch, step=2)
        assert torch.equal(flat(first), flat(second)) == (name == saved)
        assert torch.equal(first.critic.head.weight, second.critic.head.weight)


def test_the_warm_start_is_the_same_under_every_optimizer(model):
    learners = [learner_of(model, name) for name in ALGORITHMS]
    before, rows = flat(learners[0]), [trajectory.row for trajectory in tiny.sample_batch(learners[0].policy)]
    for learner in learners:
        learner.imitate(rows, 0.01)
        assert torch.equal(flat(learner), flat(learners[0])) and not torch.equal(flat(learner), before)
