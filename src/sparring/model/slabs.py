"""Cuts work on large tensors into pieces that stay in a CPU's cache from one pass to the next."""

from collections.abc import Iterable

from torch import Tensor

SLAB = 2**21  # numbers


def slabs(largest: Tensor, *others: Tensor) -> Iterable[tuple[Tensor, ...]]:
    """The same rows of each tensor. A GPU gets all at once."""
    if not largest.is_cpu or largest.numel() <= SLAB:
        return [(largest, *others)]
    rows = max(1, SLAB // largest[0].numel())
    return zip(*(tensor.split(rows) for tensor in (largest, *others)), strict=True)
