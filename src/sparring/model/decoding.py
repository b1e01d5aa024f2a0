"""The two ways to extend a batch token by token: over shared prompts in static buffers, or plainly."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from sparring.model.cache import Cache, Decode, FusedDecode, Prefill
from sparring.model.draws import Sampling, Tape
from sparring.model.graphs import Buckets, Graphs
from sparring.model.network import Network
from sparring.model.packing import Ids, Row

CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # by architecture and release of transformers


@dataclass(frozen=True)
class Page:
    prompt: Ids
    requests: range
    """The lines of the tape that continue this prompt."""


class Decoding(Protocol):
    tape: Tape

    def start(self, pages: Sequence[Page]) -> None:
        """Reads the prompts and draws the first token of every request."""

    def advance(self, running: Sequence[int], steps: int) -> None:
        """Draws `steps` more tokens for at least the requests that are still running."""


@dataclass(frozen=True)
class Capacity:
    pages: int
    lanes: int
    prompt_length: int

    def covering(self, other: "Capacity") -> "Capacity":
        return Capacity(*map(max, astuple(self), astuple(other)))

    def length(self, sampling: Sampling, buckets: Buckets) -> int:
        """Of a page."""
        return buckets.length(self.prompt_length + sampling.max_tokens * self.lanes)


class SharedDecoding:
    """Owns buffers at fixed addresses, so that one captured step serves batch after batch."""

    def __init__(self, network: Network, sampling: Sampling, capacity: Capacity, buckets: Buckets) -> None:
        self._network, self.capacity, self._buckets = network, capacity, buckets
        device = network.hardware.device
        rows = buckets.size(capacity.pages * capacity.lanes)
        length = capacity.length(sampling, buckets)
        self.tape = Tape(rows, sampling, device, network.kernels)
        self.cache = Cache(capacity.pages, capacity.lanes, length, device)
        self.graphs = Graphs(network.hardware)
        self._table = torch.zeros(3, rows, dtype=torch.long, device=device)  # each row's request, page and lane

    def start(self, pages: Sequence[Page]) -> None:
        self._places = {
            request: (number, lane) for number, page in enumerate(pages) for lane, request in enumerate(page.requests)
        }
        self._pages = self._buckets.size(len(pages))
        self._longest = max(len(page.prompt) for page in pages)
        self._drawn, self.cache.lanes = 1, self.capacity.lanes
        self._arrange(list(self._places))

        prompts = [Row(page.prompt) for page in pages]
        logits: dict[int, Tensor] = {}
        for numbers in self._network.micro_batches(prompts):
            packed = self._network.pack([prompts[number] for number in numbers])
            layout = Prefill(self.cache, packed, self._table.new_tensor(numbers))
            hidden = self._network.hidden(packed.tokens, packed.positions, layout)
            logits.update(zip(numbers, self._network.logits(hidden[packed.predictors]), strict=True))
        requests, page, _ = self._table[:, : self._rows]
        self.tape.draw(requests, torch.stack([logits[number] for number in range(len(pages))])[page])

    def advance(self, running: Sequence[int], steps: int) -> None:
        if self._buckets.size(len(running)) < self._rows:
            self._arrange(running, self._buckets.repack)
        for _ in range(steps):
            length = self._buckets.length(self._longest + self._drawn * self.cache.lanes)
            visible = self.cache.length if self._network.kernels else min(length, self.cache.length)
            self._shape = (self._rows, self._pages, visible)
            self.graphs.run(self._shape, self._step)
            self._drawn += 1

    def _arrange(self, running: Sequence[int], repack: bool = False) -> None:
        """Moves the running rows, and the pages that they need, to the front of the buffers."""
        self._rows = self._buckets.size(len(running))
        self._places = {request: self._places[request] for request in running}
        needed = {page for page, _ in self._places.values()}
        self._pages = len(needed) if repack else min(self._pages, self._rows)
        holes = (page for page in range(self._pages) if page not in needed)
        if moves := {page: next(holes) for page in sorted(needed) if page >= self._pages}:
            self.cache.move(self._table.new_tensor(list(moves)), self._table.new_tensor(list(moves.values())))
        self._places = {request: (moves.get(page, page), lane) for request, (page, lane) in self._places.items()}
        if repack:
            self._narrow()
        # Spare rows of the bucket repeat the first row, and so write what it writes.
        requests = [*running, *[running[0]] * (self._rows - len(running))]
        self._table[:, : self._rows] = torch.tensor([(request, *self._places[request]) for request in requests]).T

    def _narrow(self) -> None:
        """Every row does masked work on all lanes of its page. So once a quarter of them is idle, they go."""
        self._longest = int(self.cache.prompt_lengths[: self._pages].max())
        used: list[list[int]] = [[] for _ in range(self._pages)]
        for page, lane in self._places.values():
            used[page].append(lane)
        if (lanes := max(map(len, used))) <= self.cache.lanes * 3 // 4:
            self.cache.narrow(self._table.new_tensor([(own * lanes)[:lanes] for own in used]), self._drawn - 1)
            self._places = {request: (page, used[page].index(lane)) for request, (page, lane) in self._places.items()}

    def _step(self) -> None:
        rows, pages, length = self._shape
        requests, page, lane = self._table[:, :rows]
        newest = (self.cache, page, lane, self.tape.column - 1, pages)
        layout = FusedDecode(*newest) if self._network.kernels else Decode(*newest, length)
        hidden = self._network.hidden(self.tape.latest(requests), layout.positions, layout)
        self.tape.draw(requests, self._network.logits(hidden))


class PlainDecoding:
    """The model's own forward and cache on left-padded rows. It shares nothing and drops no row."""

    def __init__(self, network: Network, sampling: Sampling, requests: int) -> None:
        self._network = network
        self.tape = Tape(requests, sampling, network.hardware.device)
        self._requests = torch.arange(requests, device=network.hardware.device)
        self._cache: dict[str, Any] = {}

    def start(self, pages: Sequence[Page]) -> None:
        prompts = [page.prompt for page in pages for _ in page.requests]
        width = max(map(len, prompts))
        self._mask = self._requests.new_tensor([[0] * (width - len(ids)) + [1] * len(ids) for ids in prompts])
        self._read(self._requests.new_tensor([(0,) * (width - len(ids)) + ids for ids in prompts]))

    def advance(self, running: Sequence[int], steps: int) -> None:
        for _ in range(steps):
            self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
            self._read(self.tape.latest(self._requests)[:, None])

    def _read(self, tokens: Tensor) -> None:
        with self._network.hardware.autocast():
            out = self._network.model(
                input_ids=tokens,
                attention_mask=self._mask,
                position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
                use_cache=True,
                logits_to_keep=1,
                **self._cache,
            )
        self._cache = {name: value for name, value in out.items() if name in CACHE_NAMES}
        self.tape.draw(self._requests, out.logits[:, -1])
