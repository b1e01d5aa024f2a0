"""How a token is drawn from logits. A model's own generation settings play no part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparring.model import kernels
from sparring.model.logprobs import tempered

TINY = torch.finfo(torch.float32).tiny  # a GPU's cumulative sum rounds unevenly, and could reach a token with no chance


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0
    """Zero is greedy."""
    top_k: int | None = None
    top_p: float = 1.0

    @property
    def truncated(self) -> bool:
        return self.temperature > 0 and (self.top_k is not None or self.top_p < 1)


class Tape:
    """What a batch draws, one line per request.

    Each request's random numbers come from its own seed and are made ahead. So a sample does not depend on its batch,
    and drawing has no state that a CUDA graph would miss.
    """

    def __init__(self, requests: int, sampling: Sampling, device: torch.device, fused: bool = False) -> None:
        self.sampling = sampling
        self._fused = fused and not sampling.truncated
        self.uniforms = torch.zeros(requests, sampling.max_tokens, device=device)
        self.logprobs = torch.zeros_like(self.uniforms)
        self.tokens = torch.zeros_like(self.uniforms, dtype=torch.long)
        self.column = torch.zeros(1, dtype=torch.long, device=device)
        """How many tokens each running request has."""

    def rewind(self, seeds: Sequence[int]) -> None:
        uniforms = [np.random.default_rng(seed).random(self.sampling.max_tokens, np.float32) for seed in seeds]
        self.uniforms[: len(seeds)] = torch.from_numpy(np.stack(uniforms))
        self.column.zero_()

    def latest(self, requests: Tensor) -> Tensor:
        return self.tokens[requests, self.column - 1]

    def draw(self, requests: Tensor, logits: Tensor) -> None:
        if self._fused:
            tape = self.uniforms, self.tokens, self.logprobs
            kernels.draw(logits, self.sampling.temperature, requests, self.column, tape)
        else:
            self._draw_plainly(requests, logits)
        self.column += 1

    def _draw_plainly(self, requests: Tensor, logits: Tensor) -> None:
        probabilities = tempered(logits, self.sampling.temperature or 1.0).softmax(1)
        if self.sampling.temperature == 0:
            tokens = logits.argmax(-1, keepdim=True)
        else:
            cumulative = self._truncate(probabilities).cumsum(-1)
            point = (1 - self.uniforms[requests, self.column])[:, None] * cumulative[:, -1:]  # in (0, total]
            tokens = torch.searchsorted(cumulative, point).clamp_(max=logits.shape[1] - 1)
        self.tokens[requests, self.column] = tokens[:, 0]
        self.logprobs[requests, self.column] = probabilities.gather(1, tokens)[:, 0].clamp_(min=TINY).log_()

    def _truncate(self, probabilities: Tensor) -> Tensor:
        top_k, top_p = self.sampling.top_k, self.sampling.top_p
        if not self.sampling.truncated:
            return probabilities
        width = probabilities.shape[1]
        count = top_k or width
        if probabilities.is_cpu and not top_k:  # sorting is slow, and all rarer tokens together are within the tail
            count = max(1, int((probabilities >= (1 - top_p) / width).sum(-1).max()))
        best, order = probabilities.topk(count) if count < width else probabilities.sort(descending=True)
        within = best.cumsum(-1) - best < top_p * (best.sum(-1, keepdim=True) if top_k else 1)
        return torch.zeros_like(probabilities).scatter_(1, order, best * within)
