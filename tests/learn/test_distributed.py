import os

import torch
from torch import distributed
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sparring.learn.distributed import Ranks
from sparring.learn.learner import Learner
from sparring.learn.settings import LearnSettings, PPOSettings
from tests import tiny


def applied_gradient(model, share, ranks):
    """Of GRPO and PPO. In the second step the critic is no longer zero, and only the first rank has rows to replay."""
    seen = []

    def record(optimizer, *_):
        seen.extend(weight.grad.flatten() for group in optimizer.param_groups for weight in group["params"])

    batch = tiny.sample_batch(tiny.make_policy(model))
    for ppo in (None, PPOSettings()):
        learner = Learner(tiny.make_policy(model), LearnSettings(1e-12, max_grad_norm=1e9), ranks, ppo)
        with register_optimizer_step_pre_hook(record):
            learner.update(batch[share], step=1)
            learner.update(batch[share], step=2, replay=[trajectory.row for trajectory in batch[:2]][share])
    return torch.cat(seen)


def play_rank(rank, model, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    share = slice(3, None) if rank else slice(3)
    torch.save(applied_gradient(model, share, Ranks(distributed.group.WORLD)), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_ranks_with_unequal_work_apply_the_gradient_of_one(model, tmp_path):
    torch.multiprocessing.spawn(play_rank, (model, tmp_path), nprocs=2)
    expected = applied_gradient(model, slice(None), Ranks())
    assert expected.norm() > 0.1
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, atol=1e-6, rtol=1e-4)
