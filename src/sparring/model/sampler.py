"""Samples completions for a list of requests: forms batches, and decides when each row has finished."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from statistics import median_low

import torch

from sparring.model.batching import group_by_prompt
from sparring.model.decoding import Capacity, Decoding, Page, PlainDecoding, SharedDecoding
from sparring.model.draws import Sampling
from sparring.model.graphs import Buckets
from sparring.model.memory import within_memory
from sparring.model.network import Network
from sparring.model.packing import Ids

MAX_LANES = 16  # each row of a page does masked work on the other rows' keys, so a larger group takes several pages
KEPT_BUFFERS = 3  # enough for training and evaluation to alternate without capturing again


@dataclass(frozen=True)
class Request:
    prompt: Ids
    seed: int = 0
    finished: Callable[[Sequence[int]], bool] | None = None
    """Asked after each token, with the completion so far, whether to stop there."""


@dataclass(frozen=True)
class Sample:
    ids: Ids
    """Exactly what was drawn. It ends with a stop token only if the model wrote one."""
    logprobs: tuple[float, ...]
    cut_off: bool


class Sampler:
    def __init__(self, network: Network, stop_ids: Collection[int]) -> None:
        self.network = network
        self.stop_ids = frozenset(stop_ids)
        self.buckets = Buckets.of(network.hardware)
        self._buffers: dict[tuple[Sampling, int], SharedDecoding] = {}

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        """A completion's random numbers do not depend on its batch, so those cut down for memory draw the same."""
        sizes = self.network.sizes
        rows, before = sizes.sampling_rows, replace(sizes)

        def shrink() -> str | None:
            nonlocal rows
            self._buffers.clear()
            reading = sizes.shrink()
            if min(rows, len(requests)) == 1:
                return reading
            rows = min(rows, len(requests)) // 2
            # And not `rows`: a few long prompts say little about many short ones.
            sizes.sampling_rows = min(sizes.sampling_rows, max(128, len(requests))) // 2
            return f"{rows} completions at a time"

        try:
            hardware = self.network.hardware  # inference mode makes calls cheaper, which a GPU's graphs do not need
            with hardware.current(), torch.inference_mode(self.network.fused and not hardware.gpu), torch.no_grad():
                return within_memory(lambda: self._sample(requests, sampling, rows), shrink)
        except RuntimeError:  # the batch was not the cause, and a server goes on
            self.network.sizes = before
            raise

    def _sample(self, requests: Sequence[Request], sampling: Sampling, rows: int) -> list[Sample]:
        samples: dict[int, Sample] = {}
        for groups in self._batches(requests, sampling, rows):
            indices: list[int] = []
            pages = []
            for group in groups:
                pages.append(Page(requests[group[0]].prompt, range(len(indices), len(indices) + len(group))))
                indices += group
            batch = self._decode(self._decoding(pages, sampling), pages, [requests[index] for index in indices])
            samples.update(zip(indices, batch, strict=True))
        return [samples[index] for index in range(len(requests))]

    def _batches(self, requests: Sequence[Request], sampling: Sampling, limit: int) -> Iterator[list[list[int]]]:
        """Each batch is a list of pages, and each page a list of requests with one prompt."""
        groups = group_by_prompt([request.prompt for request in requests])
        usual = median_low([len(group) for group in groups.values()] or [1])  # one odd group must not widen all pages
        lanes = min(MAX_LANES, limit, usual)
        pages = [list(page) for prompt in sorted(groups, key=len) for page in batched(groups[prompt], lanes)]
        batch: list[list[int]] = []
        for page in pages:
            grown = self._capacity(len(batch) + 1, lanes, len(requests[page[0]].prompt))
            if batch and (len(batch) == limit // lanes or not self._fits(grown, sampling)):
                yield batch
                batch = []
            batch.append(page)
        if batch:
            yield batch

    def _capacity(self, pages: int, lanes: int, longest: int) -> Capacity:
        if not self.network.fast:  # every row holds its own prompt
            pages, lanes = pages * lanes, 1
        return Capacity(self.buckets.size(pages), lanes, self.buckets.length(longest))

    def _fits(self, capacity: Capacity, sampling: Sampling, beside: int = 0) -> bool:
        return beside + capacity.pages * capacity.length(sampling, self.buckets) <= self.network.sizes.cache_tokens

    def _decoding(self, pages: Sequence[Page], sampling: Sampling) -> Decoding:
        if not self.network.fast:
            return PlainDecoding(self.network, sampling, pages[-1].requests.stop)
        lanes = max(len(page.requests) for page in pages)
        capacity = self._capacity(len(pages), lanes, max(len(page.prompt) for page in pages))
        decoding = self._buffers.pop((sampling, lanes), None)
        if decoding and self._fits(covering := capacity.covering(decoding.capacity), sampling):
            capacity = covering
        while self._buffers and (len(self._buffers) >= KEPT_BUFFERS or not self._fits(capacity, sampling, self._kept)):
            del self._buffers[next(iter(self._buffers))]
        if not decoding or capacity != decoding.capacity:
            decoding = SharedDecoding(self.network, sampling, capacity, self.buckets)
        self._buffers[sampling, lanes] = decoding
        return decoding

    @property
    def _kept(self) -> int:
        return sum(decoding.cache.pages * decoding.cache.length for decoding in self._buffers.values())

    def _decode(self, decoding: Decoding, pages: Sequence[Page], requests: Sequence[Request]) -> list[Sample]:
        tape = decoding.tape
        tape.rewind([request.seed for request in requests])
        completions: list[list[int]] = [[] for _ in requests]
        running = list(range(len(requests)))
        read, drawn = 0, 1
        decoding.start(pages)
        while True:
            fresh = tape.tokens[: len(requests), read:drawn].tolist()
            steps = min(self.buckets.stride, tape.sampling.max_tokens - drawn)
            if self.buckets.overlap:
                decoding.advance(running, steps)
            running = [row for row in running if self._extend(completions[row], fresh[row], requests[row])]
            if not running or not steps:
                break
            if not self.buckets.overlap:
                decoding.advance(running, steps)
            read, drawn = drawn, drawn + steps
        logprobs = tape.logprobs[: len(requests), :drawn].tolist()
        return [
            Sample(tuple(ids), tuple(logprobs[row][: len(ids)]), cut_off=row in running)
            for row, ids in enumerate(completions)
        ]

    def _extend(self, completion: list[int], tokens: Sequence[int], request: Request) -> bool:
        """Appends tokens up to the completion's end, and says whether it is still running."""
        for token in tokens:
            completion.append(token)
            if token in self.stop_ids or (request.finished and request.finished(completion)):
                return False
        return True
