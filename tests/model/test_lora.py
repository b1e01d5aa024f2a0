import pytest
import torch

from sparring.learn.learner import Learner
from sparring.learn.settings import LearnSettings
from sparring.model.logprobs import score
from sparring.model.lora import dithered
from sparring.model.packing import Row
from tests import tiny

HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


@HALVES
def test_dithering_leaves_a_weight_that_needs_no_rounding_as_it_is(dtype):
    weight = torch.randn(96, 160, generator=torch.Generator().manual_seed(0)).to(dtype)
    weight[0, :4] = torch.tensor([0.0, -0.0, torch.finfo(dtype).max, torch.finfo(dtype).tiny])
    assert torch.equal(dithered(weight.float(), dtype), weight)


@HALVES
@pytest.mark.parametrize("share", [0.05, 0.3, 0.8])
@pytest.mark.parametrize("sign", [1, -1])
def test_dithering_picks_a_neighbour_and_keeps_the_mean_of_each_row_and_column(dtype, share, sign):
    step = torch.finfo(dtype).eps
    rounded = dithered(torch.full((200, 320), sign * (1 + share * step)), dtype)
    steps = (sign * rounded.double() - 1) / step
    assert steps.unique().tolist() == [0, 1]
    assert (torch.cat([steps.mean(0), steps.mean(1)]) - share).abs().max() < 0.015


def test_the_bf16_sampler_follows_an_update_that_is_too_small_for_its_weights(model):
    rows = [Row(ids[:4], ids[4:]) for ids in tiny.random_prompts([40] * 64)]
    exact, rounded = tiny.make_policy(model), tiny.make_policy(model, precision="bf16")

    def scores():
        return [torch.cat(score(network, rows)) for network in (exact.network, rounded.sampler.network)]

    before = scores()
    Learner(exact, LearnSettings()).imitate(rows, learning_rate=1e-4)
    with torch.no_grad():
        for name, weight in rounded.weights.items():
            weight.copy_(exact.weights[name])
    rounded.changed()
    true, sampled = ((after - earlier).mean().item() for after, earlier in zip(scores(), before, strict=True))
    assert true > 0.001 and sampled == pytest.approx(true, rel=0.2)
