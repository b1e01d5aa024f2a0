"""Attention of one new token per row over the pages of the sampler's cache, reading only what is filled.

A batch has too few pages to occupy a GPU, so each page's keys are cut into spans. One kernel attends within each span,
for all the page's rows at once. A second merges the spans, adds the new token's own key and value, and stores those.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

PROGRAMS = 256  # about two for each multiprocessor of a large GPU
MAX_SPANS = 16
TILE_BYTES = 8192  # of keys at a time. With values and pipelining, this fits the shared memory of any GPU since Ampere


@triton.jit(do_not_specialize=["lanes"])
def _attend_span(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    seated: tl.tensor,
    prompt_lengths: tl.tensor,
    column: tl.tensor,
    means: tl.tensor,
    masses: tl.tensor,
    scale: tl.tensor,
    lanes: tl.tensor,
    capacity: tl.tensor,
    FOLD: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """Writes each query's weighted mean of the span's values, and the logarithm of its summed weights."""
    page, kv_head = tl.program_id(0) // KV_HEADS, tl.program_id(0) % KV_HEADS
    span, spans = tl.program_id(1), tl.num_programs(1)
    folded = tl.program_id(2) * QUERIES + tl.arange(0, QUERIES)
    lane, head = folded // FOLD, kv_head * FOLD + folded % FOLD
    dims = tl.arange(0, max(16, triton.next_power_of_2(DIM)))[None, :]
    row = tl.load(seated + page * lanes + lane, lane < lanes, -1)
    prompt = tl.load(prompt_lengths + page).to(tl.int32)
    filled = prompt + tl.load(column).to(tl.int32) * lanes
    taken = (row >= 0)[:, None] & (dims < DIM)
    q = tl.load(query + (row * KV_HEADS * FOLD + head)[:, None] * DIM + dims, taken, 0.0)

    width = tl.cdiv(filled, spans * KEYS) * KEYS
    end = tl.where(tl.max(row) < 0, 0, tl.minimum(filled, (span + 1) * width))
    origin = tl.program_id(0).to(tl.int64) * capacity * DIM
    peak = tl.full([QUERIES], -1e30, tl.float32)  # finite, since a query may see nothing of a span
    mass = tl.zeros([QUERIES], tl.float32)
    total = tl.zeros(q.shape, tl.float32)
    for start in range(span * width, end, KEYS):
        slots = start + tl.arange(0, KEYS)
        places, inside = slots[:, None] * DIM + dims, (slots < end)[:, None] & (dims < DIM)
        k = tl.load(keys + origin + places, inside, 0.0)
        v = tl.load(values + origin + places, inside, 0.0)
        owner = tl.where(slots < end, (slots - prompt) % lanes, -1)
        visible = (slots < prompt)[None, :] | (owner[None, :] == lane[:, None])
        scores = tl.where(visible, tl.dot(q, k.T, input_precision="ieee") * scale, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = tl.dot(weights.to(v.dtype), v, total * fading[:, None], input_precision="ieee")
        mass, peak = mass * fading + tl.sum(weights, 1), higher

    part = ((page * lanes + lane) * KV_HEADS * FOLD + head) * spans + span
    mass = tl.maximum(mass, 1e-30)
    tl.store(means + part[:, None] * DIM + dims, total * (1 / mass)[:, None], taken)
    tl.store(masses + part, peak + tl.log(mass), row >= 0)


@triton.jit(do_not_specialize=["lanes", "spans"])
def _merge_spans(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    seats: tl.tensor,
    slots: tl.tensor,
    means: tl.tensor,
    masses: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    lanes: tl.tensor,
    capacity: tl.tensor,
    spans: tl.tensor,
    value_stride: tl.tensor,
    FOLD: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    MAX_SPANS: tl.constexpr,
) -> None:
    row, head = tl.program_id(0), tl.program_id(1)
    kv_head, seat, slot = head // FOLD, tl.load(seats + row), tl.load(slots + row)
    dims, span = tl.arange(0, triton.next_power_of_2(DIM)), tl.arange(0, MAX_SPANS)
    inside, places = dims < DIM, (row * KV_HEADS * FOLD + head) * DIM + dims
    q = tl.load(query + places, inside, 0.0).to(tl.float32)
    k = tl.load(key + (row * KV_HEADS + kv_head) * DIM + dims, inside, 0.0)
    v = tl.load(value + row * value_stride + kv_head * DIM + dims, inside, 0.0)
    parts = (seat * KV_HEADS * FOLD + head) * spans + span
    mass = tl.load(masses + parts, span < spans, -float("inf"))
    mean = tl.load(means + parts[:, None] * DIM + dims[None, :], (span < spans)[:, None] & inside[None, :], 0.0)

    score = tl.sum(q * k.to(tl.float32)) * scale
    peak = tl.maximum(score, tl.max(mass))
    weights, own = tl.exp(mass - peak), tl.exp(score - peak)
    total = tl.sum(weights[:, None] * mean, 0) + own * v.to(tl.float32)
    tl.store(out + places, total / (tl.sum(weights) + own), inside)
    if head % FOLD == 0:
        stored = ((seat // lanes * KV_HEADS + kv_head) * capacity + slot) * DIM + dims
        tl.store(keys + stored, k, inside)
        tl.store(values + stored, v, inside)


def attend_pages(
    new: tuple[Tensor, Tensor, Tensor],  # query, key and value, each [rows, heads, dim]
    stored: list[Tensor],  # keys and values, each [pages, kv heads, capacity, dim]
    seated: Tensor,  # [pages in use, lanes]: the row that sits there, or -1
    seats: Tensor,  # [rows]: page * lanes + lane
    slots: Tensor,  # [rows]: where in its page the new token goes
    prompt_lengths: Tensor,
    column: Tensor,
    scale: float,
) -> Tensor:
    query, key, value = new[0].contiguous(), new[1].contiguous(), new[2]
    (rows, heads, dim), (pages, lanes), (_, kv_heads, capacity, _) = query.shape, seated.shape, stored[0].shape
    fold = heads // kv_heads
    queries = 16 if lanes * fold <= 16 or query.dtype == torch.float32 else 64  # fp32 gets no matrix unit
    keys = max(16, min(64, TILE_BYTES // triton.next_power_of_2(dim * query.itemsize)))
    tiles = triton.cdiv(lanes * fold, queries)
    spans = max(1, min(MAX_SPANS, PROGRAMS // (pages * kv_heads * tiles)))
    masses = query.new_empty(pages * lanes, heads, spans, dtype=torch.float32)
    means, out = masses.new_empty(*masses.shape, dim), torch.empty_like(query)
    sizes, shape = (scale, lanes, capacity), (fold, kv_heads, dim)
    _attend_span[pages * kv_heads, spans, tiles](
        query, *stored, seated, prompt_lengths, column, means, masses, *sizes, *shape, queries, keys
    )
    _merge_spans[rows, heads](
        query, key, value, *stored, seats, slots, means, masses, out, *sizes, spans, value.stride(0), *shape, MAX_SPANS,
        num_warps=1,
    )  # fmt: skip
    return out
