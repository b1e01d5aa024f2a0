"""Log-probabilities and entropy of completion tokens, never with more than one chunk of logits alive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sparring.model import kernels
from sparring.model.memory import within_memory
from sparring.model.network import Network
from sparring.model.packing import Row
from sparring.model.slabs import slabs


@dataclass(frozen=True)
class Chunk:
    """The model's predictions for a run of completion tokens."""

    span: slice
    """Its place among all completion tokens of the rows."""
    logprobs: Tensor
    entropy: Callable[[], Tensor]
    """Without kernels it takes more passes over the vocabulary, so it is computed on demand."""


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """The sampler and the learner both go through here, so they cannot disagree about temperature."""
    return logits.float() if temperature == 1 else logits.float() / temperature


class Chosen(torch.autograd.Function):
    """The targets' log-probabilities. The fp32 distribution is not kept, but computed again for the gradient."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
        parts = slabs(logits, targets[:, None])
        chosen = torch.cat([tempered(rows, temperature).log_softmax(1).gather(1, own)[:, 0] for rows, own in parts])
        context.save_for_backward(logits, targets, chosen)
        context.temperature = temperature
        return chosen

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        logits, targets, chosen = context.saved_tensors
        push, of_logits = gradient[:, None] / -context.temperature, torch.empty_like(logits)
        for rows, weights, out in slabs(logits, push, of_logits):
            out.copy_(tempered(rows, context.temperature).softmax(1).mul_(weights))
        return of_logits.scatter_(1, targets[:, None], (push * chosen.expm1()[:, None]).to(logits.dtype)), None, None


def predict(span: slice, logits: Tensor, targets: Tensor, temperature: float, fused: bool) -> Chunk:
    if fused:
        logprobs, entropy = kernels.Scores.apply(logits, targets, temperature)
        return Chunk(span, logprobs, lambda: entropy)

    def entropy_of_logits() -> Tensor:
        distribution = tempered(logits, temperature).log_softmax(1)
        return -(distribution.exp() * distribution).sum(1)

    return Chunk(span, Chosen.apply(logits, targets, temperature), entropy_of_logits)


def visit_chunks(
    network: Network, features: Tensor, rows: Sequence[Row], temperature: float, visit: Callable[[Chunk], Tensor]
) -> Tensor:
    targets = torch.tensor([token for row in rows for token in row.completion], device=features.device)
    results = []
    for start in range(0, len(targets), network.sizes.chunk_tokens):
        span = slice(start, start + network.sizes.chunk_tokens)
        results.append(
            visit(predict(span, network.logits(features[span]), targets[span], temperature, network.kernels))
        )
    return torch.cat(results)


def backpropagate(
    network: Network,
    rows: Sequence[Row],
    temperature: float,
    loss: Callable[[Chunk], Tensor],
    state_loss: Callable[[Tensor], Tensor] | None = None,
    scale: float = 1.0,
) -> Tensor:
    """Adds the gradient of the summed per-token `loss`, times `scale`, to the weights, and returns the tokens' losses.

    `state_loss` is a further, scalar term in the hidden states, which shares the pass through the backbone.
    Each chunk is differentiated down to the features and freed at once, so no logits are stored or computed twice.
    """

    def differentiate(chunk: Chunk) -> Tensor:
        losses = loss(chunk)
        (losses.sum() * scale).backward()
        return losses.detach()

    states, features = network.read(rows)
    cut = features.detach().requires_grad_()
    losses = visit_chunks(network, cut, rows, temperature, differentiate)
    further = [state_loss(states) * scale] if state_loss else []
    torch.autograd.backward([features, *further], [cut.grad, *map(torch.ones_like, further)])
    return losses


@torch.no_grad()
def score(network: Network, rows: Sequence[Row], temperature: float = 1.0) -> list[Tensor]:
    """The log-probability of every completion token, row by row."""
    with network.hardware.current():
        return within_memory(lambda: _score(network, rows, temperature), network.sizes.shrink)


def _score(network: Network, rows: Sequence[Row], temperature: float) -> list[Tensor]:
    scores: dict[int, Tensor] = {}
    for indices in network.micro_batches(rows):
        batch = [rows[index] for index in indices]
        flat = visit_chunks(network, network.features(batch), batch, temperature, lambda chunk: chunk.logprobs)
        scores.update(zip(indices, flat.split([len(row.completion) for row in batch]), strict=True))
    return [scores[index] for index in range(len(rows))]
