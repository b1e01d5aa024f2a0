"""Updates that are too small for a 16-bit weight still reach the learner and the sampler."""

import pytest
import torch

from sparring.model.dithering import dithered
from sparring.model.logprobs import backpropagate, score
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


@pytest.mark.parametrize(
    ("architecture", "settings", "fast_path"),
    [
        ("llama", {}, True),
        ("llama", {}, False),
        ("llama", {"quantize": "int8"}, True),
        ("llama", {"quantize": "nf4"}, True),
        ("qwen2", {"method": "full"}, True),
        ("llama", {"method": "full", "layers": [-1]}, False),
        ("gpt2", {}, True),
        ("gpt2", {"method": "full"}, True),
    ],
)
def test_bf16_follows_a_small_update_with_the_gradient_of_fp32(tmp_path, architecture, settings, fast_path):
    model = tiny.make_model(tmp_path, architecture, dtype=torch.bfloat16)
    exact, rounded = (tiny.make_policy(model, settings, precision=p, fast_path=fast_path) for p in ("fp32", "bf16"))
    rows = [Row(ids[:4], ids[4:]) for ids in tiny.random_prompts([40] * 64)]

    def scores():
        networks = exact.network, rounded.network, rounded.sampler.network
        return torch.stack([torch.cat(score(network, rows)).mean() for network in networks])

    before = scores()
    gradients = []
    for policy in (exact, rounded):
        backpropagate(policy.network, rows, 1.0, lambda chunk: chunk.logprobs)
        gradients.append(torch.cat([weight.grad.flatten() for weight in policy.weights.values()]))
    assert (gradients[1] - gradients[0]).norm() < 0.1 * gradients[0].norm()

    for name, weight in exact.weights.items():
        step = weight.grad.sign() * (2e-5 if settings.get("method") == "full" else 1e-4)
        weight.data += step
        rounded.weights[name].data += step
    rounded.changed()
    true, learned, sampled = (scores() - before).tolist()
    assert true > 5e-4 and [learned, sampled] == pytest.approx([true, true], rel=0.2)
