"""Lays rows out as a tree in one flat sequence, so that every shared token is computed once.

The tree has three levels: the stem that all prompts begin with, the rest of each distinct prompt, and the completions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from sparring.model.attention import Mask, spelled_out
from sparring.sequences import shared_length

Ids = tuple[int, ...]
Path = NDArray[np.int64]  # where a row's tokens lie in the flat sequence, in reading order
ALIGNMENT = 16  # fused attention kernels copy a mask whose rows are not aligned
SHORT_ROOT = 256  # keys, beyond which a causal kernel beats attention that is spelled out
CALL_COST, BAND_AREA = 6000, 100_000  # in queries times keys; a larger band leaves a CPU's cache


@dataclass(frozen=True)
class Row:
    prompt: Ids
    completion: Ids = ()


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def pad(paths: Sequence[Path], device: torch.device, multiple: int = 1) -> Tensor:
    table = np.zeros((len(paths), round_up(max(map(len, paths)), multiple)), np.int64)
    for line, path in zip(table, paths, strict=True):
        line[: len(path)] = path
    return torch.from_numpy(table).to(device)


class Band:
    """Segments that are padded to one size. Each attends to its ancestors and, causally, to itself."""

    def __init__(self, contexts: Sequence[Path], segments: Sequence[Path], device: torch.device) -> None:
        self.queries = pad(segments, device)
        width = self.queries.shape[1]
        self.filled = np.concatenate([line * width + np.arange(len(segment)) for line, segment in enumerate(segments)])
        self.rooted = not any(map(len, contexts))
        paths = [np.concatenate(pair) for pair in zip(contexts, segments, strict=True)]
        self.keys = self.queries if self.rooted else pad(paths, device, ALIGNMENT)
        starts = torch.tensor([len(context) for context in contexts], device=device)
        self._positions = starts[:, None] + torch.arange(width, device=device)

    @cached_property
    def _mask(self) -> Mask:
        return Mask(torch.arange(self.keys.shape[1], device=self.keys.device) <= self._positions[..., None])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """All are [padded tokens, heads, dim]."""
        query = torch.unflatten(query, 0, self.queries.shape)
        key, value = (torch.unflatten(states, 0, self.keys.shape).transpose(1, 2) for states in (key, value))
        if self.rooted and not spelled_out(value, value.shape[2], SHORT_ROOT):
            # Only FlashAttention shares heads without a score matrix.
            if value.is_cuda and value.dtype != torch.bfloat16:
                key, value = (states.repeat_interleave(query.shape[2] // states.shape[1], 1) for states in (key, value))
            out = F.scaled_dot_product_attention(
                query.transpose(1, 2), key, value, is_causal=True, scale=scale, enable_gqa=key.shape[1] < query.shape[2]
            ).transpose(1, 2)
        else:
            out = self._mask.attend(query, key, value, scale)
        return out.flatten(0, 1)


class Banded:
    """A call of attention for each band. On a GPU, where a call costs more than padding, a band is a whole depth."""

    def __init__(self, depths: Sequence[tuple[list[Path], list[Path]]], device: torch.device) -> None:
        self._bands: list[Band] = []
        order = np.zeros(sum(len(segment) for _, segments in depths for segment in segments), np.int64)
        start = 0
        for contexts, segments in depths:
            sizes = [(len(own), len(context) + len(own)) for context, own in zip(contexts, segments, strict=True)]
            for members in alike(sizes) if device.type == "cpu" else [list(range(len(sizes)))]:
                band = Band([contexts[i] for i in members], [segments[i] for i in members], device)
                order[np.concatenate([segments[i] for i in members])] = start + band.filled
                start += band.queries.numel()
                self._bands.append(band)
        self._filled = torch.from_numpy(order).to(device)
        tables = [band.queries.flatten() for band in self._bands], [band.keys.flatten() for band in self._bands]
        queries, keys = ((torch.cat(table), list(map(len, table))) for table in tables)
        self._tables = queries, keys, keys

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        pairs = zip((query, key, value), self._tables, strict=True)
        parts = (states.index_select(0, places).split(sizes) for states, (places, sizes) in pairs)
        outputs = [band.attend(q, k, v, scale) for band, q, k, v in zip(self._bands, *parts, strict=True)]
        return torch.cat(outputs).index_select(0, self._filled)


def alike(sizes: Sequence[tuple[int, int]]) -> list[list[int]]:
    """Groups (queries, keys) so that none is padded by more than a call of its own would cost."""
    bands: list[tuple[int, int, list[int]]] = []
    for index in sorted(range(len(sizes)), key=lambda index: sizes[index][::-1], reverse=True):
        queries, keys = sizes[index]
        for most_queries, most_keys, members in bands:
            area = most_queries * most_keys
            if queries <= most_queries and area - queries * keys <= CALL_COST and area * len(members) < BAND_AREA:
                members.append(index)
                break
        else:
            bands.append((queries, keys, [index]))
    return [members for *_, members in bands]


class Ragged:
    """Segments of all depths in one call of FlashAttention, without padding or a mask. For 16 bits, on a GPU.

    Its causal pattern is aligned at the last key, so a segment sees all of the ancestors that are put before it.
    """

    def __init__(self, contexts: Sequence[Path], segments: Sequence[Path], device: torch.device) -> None:
        paths = [np.concatenate(pair) for pair in zip(contexts, segments, strict=True)]
        self.keys = torch.from_numpy(np.concatenate(paths)).to(device)
        lengths = [[0, *map(len, side)] for side in (segments, paths)]
        self.bounds = [torch.from_numpy(np.cumsum(side, dtype=np.int32)).to(device) for side in lengths]
        self.longest = [max(2, *side) for side in lengths]  # at 1, it would take this for decoding, and drop the mask

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        key, value = (states.index_select(0, self.keys) for states in (key, value))
        out: Tensor = torch.ops.aten._flash_attention_forward(
            query, key, value, *self.bounds, *self.longest, 0.0, is_causal=True, return_debug_mask=False, scale=scale
        )[0]
        return out


def gather(states: Tensor, table: Tensor) -> Tensor:
    return torch.unflatten(states.index_select(0, table.flatten()), 0, table.shape)


class Packed:
    """The flat sequence of some rows, and the attention layout that goes with it."""

    def __init__(self, rows: Sequence[Row], device: torch.device, flash: bool = False) -> None:
        self._tokens: list[int] = []
        self._positions: list[int] = []
        self._depths: list[tuple[list[Path], list[Path]]] = []  # contexts and segments

        prompts = list(dict.fromkeys(row.prompt for row in rows))
        stem = prompts[0][: shared_length(*prompts)]
        if len(stem) < max(map(len, prompts)) // 8:
            stem = ()  # too little gain to give up the causal kernel for
        [root] = self._grow([np.zeros(0, np.int64)], [stem])
        paths = self._grow([root] * len(prompts), [prompt[len(stem) :] for prompt in prompts])
        by_prompt = dict(zip(prompts, paths, strict=True))
        # A completion's last token predicts nothing, so it is left out.
        distinct = list(dict.fromkeys(rows))  # a confident policy often gives the same answer twice
        paths = self._grow([by_prompt[row.prompt] for row in distinct], [row.completion[:-1] for row in distinct])
        by_row = dict(zip(distinct, paths, strict=True))
        self.paths = [by_row[row] for row in rows]

        if flash:
            contexts, segments = (list(chain(*side)) for side in zip(*self._depths, strict=True))
            self._layout: Banded | Ragged = Ragged(contexts, segments, device)
        else:
            self._layout = Banded(self._depths, device)
        self.tokens = torch.tensor(self._tokens, device=device)
        self.positions = torch.tensor(self._positions, device=device)
        predictors = [path[len(row.prompt) - 1 :] for row, path in zip(rows, self.paths, strict=True)]
        self.predictors = torch.from_numpy(np.concatenate(predictors)).to(device)
        """For every completion token, the place whose output predicts it. One place for a row without completion."""

    def _grow(self, contexts: Sequence[Path], branches: Sequence[Ids]) -> list[Path]:
        segments = []
        for context, ids in zip(contexts, branches, strict=True):
            segments.append(len(self._tokens) + np.arange(len(ids)))
            self._tokens.extend(ids)
            self._positions.extend(range(len(context), len(context) + len(ids)))
        if used := [index for index, ids in enumerate(branches) if ids]:
            self._depths.append(([contexts[i] for i in used], [segments[i] for i in used]))
        return [np.concatenate(pair) for pair in zip(contexts, segments, strict=True)]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        return self._layout.attend(query, key, value, scale)
