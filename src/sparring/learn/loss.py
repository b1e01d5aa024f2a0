"""The per-token terms of the objective."""

import torch
from torch import Tensor


def clipped_loss(logprobs: Tensor, sampled_logprobs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The ratio is to the sampler's own probabilities, so it also corrects for the sampler's rounding."""
    ratio = (logprobs - sampled_logprobs).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def clipped_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    held = values.clamp(old_values - clip, old_values + clip)
    return torch.maximum((values - returns).square(), (held - returns).square()) / 2


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """Of KL(policy, reference), from the policy's samples: unbiased, and never negative."""
    difference = reference_logprobs - logprobs
    return difference.expm1() - difference
