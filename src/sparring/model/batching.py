"""Cuts rows into micro-batches, each of which is one pass through a model."""

from collections.abc import Iterator, Sequence

from sparring.model.packing import Ids, Row
from sparring.sequences import shared_length


def group_by_prompt(prompts: Sequence[Ids]) -> dict[Ids, list[int]]:
    groups: dict[Ids, list[int]] = {}
    for index, prompt in enumerate(prompts):
        groups.setdefault(prompt, []).append(index)
    return groups


def packed_batches(rows: Sequence[Row], budget: int, keys_per_token: int) -> Iterator[list[int]]:
    """Indices of rows that pack into about `budget` tokens. Rows with one prompt stay together where they fit.

    A batch's first prompt counts as half the budget at most. Else a long one would be read again for every row.
    Attention copies the keys that a prompt or completion sees, and `keys_per_token` of those count as one token.
    """
    groups = group_by_prompt([row.prompt for row in rows])
    stem = shared_length(*groups)
    costs = [len(row.completion) + len(row.prompt) // keys_per_token if row.completion else 0 for row in rows]
    batch: list[int] = []
    tokens = 0
    for prompt in sorted(groups, key=len):  # neighbours of similar length waste little padding in attention
        first, further = min(len(prompt), budget // 2), len(prompt) - stem + stem // keys_per_token
        completions = sum(costs[index] for index in groups[prompt])
        if tokens + further + completions > budget >= first + completions and tokens > budget / 2:
            yield batch  # or the prompt would be read twice
            batch, tokens = [], 0
        for place, index in enumerate(groups[prompt]):
            tokens += costs[index] + (0 if place else further)
            if batch and tokens > budget:
                yield batch
                batch = []
            tokens = tokens if batch else first + costs[index]
            batch.append(index)
    if batch:
        yield batch


def padded_batches(rows: Sequence[Row], budget: int, predictions: int) -> Iterator[list[int]]:
    """Likewise for rows that share nothing and are padded, with at most `predictions` completion tokens."""
    lengths = [len(row.prompt) + len(row.completion) for row in rows]
    batch: list[int] = []
    predicted = 0
    for index in sorted(range(len(rows)), key=lengths.__getitem__):
        predicted += len(rows[index].completion)
        if batch and (lengths[index] * (len(batch) + 1) > budget or predicted > predictions):
            yield batch
            batch, predicted = [], len(rows[index].completion)
        batch.append(index)
    if batch:
        yield batch
