"""Softmax over the vocabulary, for the sampler's draw and the learner's scores. The distribution is never stored."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 4096


@triton.jit
def _read(
    logits: tl.tensor, block: tl.tensor, temperature: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """One block of the program's row, tempered. What has no probability is finite, so that no product is NaN."""
    columns = block * BLOCK + tl.arange(0, BLOCK)
    raw = tl.load(logits + tl.program_id(0).to(tl.int64) * WIDTH + columns, columns < WIDTH, -float("inf"))
    return tl.maximum(raw.to(tl.float32) * (1 / temperature), -1e30, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _summarise(
    logits: tl.tensor, summaries: tl.tensor, temperature: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Of one block: the highest logit, the sum of the weights below it, and the weighted sum of the distances to it."""
    tempered = _read(logits, tl.program_id(1), temperature, WIDTH, BLOCK)
    peak = tl.max(tempered)
    weights = tl.exp(tempered - peak)
    summary = summaries + (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * 3
    tl.store(summary, peak)
    tl.store(summary + 1, tl.sum(weights))
    tl.store(summary + 2, tl.sum(weights * (peak - tempered)))


@triton.jit
def _combine(summaries: tl.tensor, BLOCKS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Of the program's row: each block's peak and weight, then the row's log-normaliser and entropy."""
    blocks = tl.arange(0, triton.next_power_of_2(BLOCKS))
    summary, inside = summaries + (tl.program_id(0) * BLOCKS + blocks) * 3, blocks < BLOCKS
    peaks = tl.load(summary, inside, -1e30)
    masses, distances = tl.load(summary + 1, inside, 0.0), tl.load(summary + 2, inside, 0.0)
    peak = tl.max(peaks)
    fading = tl.exp(peaks - peak)
    mass = tl.sum(masses * fading)
    entropy = tl.log(mass) + tl.sum(fading * (distances + masses * (peak - peaks))) / mass
    return peaks, masses * fading, peak + tl.log(mass), entropy


@triton.jit
def _pick(weights: tl.tensor, share: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The entry at which the running sum reaches `share` of the total, and the share of that entry that it takes.

    A parallel sum is rounded unevenly, so entries without weight are ruled out by name.
    """
    entries, running = tl.arange(0, weights.shape[0]), tl.where(weights > 0, tl.cumsum(weights, 0), 0.0)
    point = share * tl.max(running)
    entry = tl.min(tl.where((running >= point) & (weights > 0), entries, weights.shape[0]))
    beyond = tl.sum(tl.where(entries == entry, (running - point) / tl.maximum(weights, 1e-37), 0.0))
    return entry, tl.maximum(1 - beyond, 0.0)


@triton.jit(do_not_specialize=["length"])
def _draw(
    logits: tl.tensor,
    summaries: tl.tensor,
    requests: tl.tensor,
    column: tl.tensor,
    uniforms: tl.tensor,
    tokens: tl.tensor,
    logprobs: tl.tensor,
    length: tl.tensor,
    temperature: tl.tensor,
    GREEDY: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Chooses a block, then a token in it."""
    place = tl.load(requests + tl.program_id(0)) * length + tl.load(column)
    peaks, weights, normaliser, _ = _combine(summaries, (WIDTH + BLOCK - 1) // BLOCK)
    if GREEDY:
        block = tl.argmax(peaks, 0)
    else:
        block, share = _pick(weights, 1 - tl.load(uniforms + place))
    tempered = _read(logits, block, temperature, WIDTH, BLOCK)
    if GREEDY:
        entry = tl.argmax(tempered, 0)
    else:
        entry, share = _pick(tl.exp(tempered - tl.max(tempered)), share)
    tl.store(tokens + place, tl.minimum(block * BLOCK + entry, WIDTH - 1))  # in range even if the logits are NaN
    tl.store(logprobs + place, tl.sum(tl.where(tl.arange(0, BLOCK) == entry, tempered, 0.0)) - normaliser)


@triton.jit
def _score(
    logits: tl.tensor,
    summaries: tl.tensor,
    targets: tl.tensor,
    logprobs: tl.tensor,
    entropies: tl.tensor,
    temperature: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    _peaks, _weights, normaliser, entropy = _combine(summaries, (WIDTH + BLOCK - 1) // BLOCK)
    tl.store(logprobs + row, tl.sum(_read(logits, tl.load(targets + row), temperature, WIDTH, 1)) - normaliser)
    tl.store(entropies + row, entropy)


@triton.jit
def _differentiate(
    logits: tl.tensor,
    summaries: tl.tensor,
    targets: tl.tensor,
    of_logprobs: tl.tensor,
    of_entropies: tl.tensor,
    out: tl.tensor,
    temperature: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tempered = _read(logits, tl.program_id(1), temperature, WIDTH, BLOCK)
    _peaks, _weights, normaliser, entropy = _combine(summaries, (WIDTH + BLOCK - 1) // BLOCK)
    logprobs = tempered - normaliser
    probabilities, hit = tl.exp(logprobs), tl.where(columns == tl.load(targets + row), 1.0, 0.0)
    gradient = tl.load(of_logprobs + row) * (hit - probabilities)
    gradient -= tl.load(of_entropies + row) * (probabilities * (logprobs + entropy))
    tl.store(out + row * WIDTH + columns, gradient * (1 / temperature), columns < WIDTH)


def _summaries(logits: Tensor, temperature: float) -> Tensor:  # [rows, blocks, 3]
    rows, width = logits.shape
    summaries = logits.new_empty(rows, triton.cdiv(width, BLOCK), 3, dtype=torch.float32)
    _summarise[summaries.shape[:2]](logits, summaries, temperature, width, BLOCK)
    return summaries


def draw(logits: Tensor, temperature: float, requests: Tensor, column: Tensor, tape: tuple[Tensor, ...]) -> None:
    """`tape` is uniforms, tokens and log-probabilities. At `[requests, column]` it reads one and writes two."""
    logits, greedy, temperature = logits.contiguous(), temperature == 0, float(temperature or 1)
    (rows, width), summaries = logits.shape, _summaries(logits, temperature)
    _draw[(rows,)](
        logits, summaries, requests, column, *tape, tape[0].shape[1], temperature, greedy, width, BLOCK, num_warps=8
    )


class Scores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        """Each row's log-probability of its target, and its entropy."""
        logits, temperature = logits.contiguous(), float(temperature)
        (rows, width), summaries = logits.shape, _summaries(logits, temperature)
        scores = summaries.new_empty(rows), summaries.new_empty(rows)
        _score[(rows,)](logits, summaries, targets, *scores, temperature, width, BLOCK, num_warps=1)
        context.save_for_backward(logits, summaries, targets)
        context.temperature = temperature
        return scores

    @staticmethod
    def backward(context: Any, of_logprobs: Tensor, of_entropies: Tensor) -> tuple[Tensor, None, None]:
        logits, summaries, targets = context.saved_tensors
        gradients, out = (of_logprobs.contiguous(), of_entropies.contiguous()), torch.empty_like(logits)
        _differentiate[summaries.shape[:2]](
            logits, summaries, targets, *gradients, out, context.temperature, logits.shape[1], BLOCK
        )
        return out, None, None
