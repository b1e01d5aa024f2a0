"""The sampler's keys and values, and the attention layouts that fill and read them.

A page holds one prompt, once, followed by the completions of the rows that share it. Those are interleaved: token t of
the row in lane l lies at `prompt length + t * lanes + l`. All rows of a page attend in one call, and a mask keeps each
to the prompt and its own lane.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.model import kernels
from sparring.model.attention import Mask
from sparring.model.packing import Packed, gather, pad


class Cache:
    def __init__(self, pages: int, lanes: int, length: int, device: torch.device) -> None:
        self.pages, self.lanes, self.length = pages, lanes, length
        self.prompt_lengths = torch.zeros(pages, dtype=torch.long, device=device)
        self.layers: dict[int, list[Tensor]] = {}  # keys and values, each [pages, kv heads, length, dim]

    def move(self, sources: Tensor, targets: Tensor) -> None:
        for buffer in (self.prompt_lengths, *(states for layer in self.layers.values() for states in layer)):
            buffer[targets] = buffer[sources]

    def narrow(self, kept: Tensor, columns: int) -> None:
        """Keeps only some lanes, given as [pages, lanes], and closes the gaps in their first `columns` tokens."""
        pages, lanes = kept.shape
        page, places = (torch.arange(size, device=kept.device) for size in (pages, columns * lanes))
        starts = self.prompt_lengths[:pages, None]
        sources = starts + places // lanes * self.lanes + kept[:, places % lanes]
        for states in (states for layer in self.layers.values() for states in layer):
            states[page[:, None], :, starts + places] = states[page[:, None], :, sources]
        self.lanes = lanes


@dataclass
class Prefill:
    """Attends over packed prompts, and stores the keys and values of each in its page."""

    cache: Cache
    packed: Packed
    pages: Tensor

    def __post_init__(self) -> None:
        self._places = pad(self.packed.paths, self.pages.device)
        self.cache.prompt_lengths[self.pages] = self.pages.new_tensor([len(path) for path in self.packed.paths])

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        cache = self.cache
        if layer not in cache.layers:  # only here are the model's head sizes known for certain
            cache.layers[layer] = [
                value.new_zeros(cache.pages, states.shape[1], cache.length, states.shape[2]) for states in (key, value)
            ]
        for buffer, states in zip(cache.layers[layer], (key, value), strict=True):
            buffer[self.pages, :, : self._places.shape[1]] = gather(states, self._places).transpose(1, 2).to(buffer)
        return self.packed.attend(layer, query, key, value, scale)


class Newest:
    """Where token number `column` of each row belongs."""

    def __init__(self, cache: Cache, page: Tensor, lane: Tensor, column: Tensor) -> None:
        self._cache = cache
        starts = cache.prompt_lengths[page]
        self.positions = starts + column
        self._place = lane.add(column, alpha=cache.lanes).add_(starts)


class Decode(Newest):
    """Attends from each row's newest token, within the first `pages` pages and `length` keys."""

    def __init__(self, cache: Cache, page: Tensor, lane: Tensor, column: Tensor, pages: int, length: int) -> None:
        super().__init__(cache, page, lane, column)
        self._page, self._lane, self._pages, self._length = page, lane, pages, length
        self._grid: Tensor | None = None  # the queries, as [pages, kv heads, lanes, heads to each kv head, dim]
        offset = torch.arange(length, device=page.device) - cache.prompt_lengths[:pages, None, None]
        own = offset % cache.lanes == torch.arange(cache.lanes, device=page.device)[:, None]
        self._mask = Mask((offset < 0) | (own & (offset < (column + 1) * cache.lanes)))  # [pages, lanes, length]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        keys, values = self._cache.layers[layer]
        keys[self._page, :, self._place] = key.to(keys)
        values[self._page, :, self._place] = value
        query = torch.unflatten(query, 1, (key.shape[1], -1))
        if self._grid is None:
            self._grid = values.new_zeros(self._pages, key.shape[1], self._cache.lanes, *query.shape[2:])
        self._grid[self._page, :, self._lane] = query.to(values)
        keys, values = keys[: self._pages, :, : self._length], values[: self._pages, :, : self._length]
        out = self._mask.attend_folded(self._grid.flatten(2, 3), keys, values, scale)
        return torch.unflatten(out, 2, self._grid.shape[2:4])[self._page, :, self._lane].flatten(1, 2)


class FusedDecode(Newest):
    """The same through a kernel, which needs no mask and finds each page's length for itself."""

    def __init__(self, cache: Cache, page: Tensor, lane: Tensor, column: Tensor, pages: int) -> None:
        super().__init__(cache, page, lane, column)
        seats = lane.add(page, alpha=cache.lanes)
        seated = page.new_full((pages * cache.lanes,), -1)
        seated.scatter_(0, seats, torch.arange(len(page), device=page.device))
        self._tables = seated.view(pages, -1), seats, self._place, cache.prompt_lengths, column

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        stored = self._cache.layers[layer]
        return kernels.attend_pages((query, key, value), stored, *self._tables, scale or query.shape[2] ** -0.5)
