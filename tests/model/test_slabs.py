import pytest
import torch
import torch.nn.functional as F

from sparring.model import attention, slabs
from sparring.model.logprobs import Chosen


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(slabs, "SLAB", 700)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-8)])
@pytest.mark.parametrize("temperature", [1.0, 0.7])
def test_log_probabilities_in_slabs_have_the_result_and_gradient_of_log_softmax(dtype, tolerance, temperature):
    logits, targets, pull = 3 * torch.randn(11, 300), torch.randint(300, (11,)), torch.randn(11)
    logits[0, targets[0]] = 14  # so likely that its probability would round to 1 in bf16
    logits = logits.to(dtype).requires_grad_()
    wide = logits.detach().double().requires_grad_()
    ours, exact = (
        Chosen.apply(logits, targets, temperature),
        -F.cross_entropy(wide / temperature, targets, reduction="none"),
    )
    torch.testing.assert_close(ours.double(), exact, atol=1e-5, rtol=0)
    [found], [expected] = torch.autograd.grad(ours, logits, pull), torch.autograd.grad(exact, wide, pull)
    torch.testing.assert_close(found.double(), expected, atol=1e-6, rtol=tolerance)


def test_attention_in_slabs_keeps_each_page_to_its_own_mask(monkeypatch):
    monkeypatch.setattr(attention, "MANY_NUMBERS", 1)
    query, key, value = (torch.randn(5, 2, length, 16).bfloat16() for length in (3, 9, 9))
    visible = torch.arange(9) <= torch.randint(9, (5, 3, 1))
    assert len(list(slabs.slabs(key))) == 3
    expected = F.scaled_dot_product_attention(query.double(), key.double(), value.double(), visible[:, None])
    found = attention.Mask(visible).attend_folded(query, key, value, None)
    torch.testing.assert_close(found.double(), expected, atol=0.02, rtol=0)
