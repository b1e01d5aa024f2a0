"""Resource limits, which a process can only lower."""

import resource


def lower_limit(kind: int, limit: int) -> None:
    """For good, and no higher than the limit that this process inherited."""
    _, inherited = resource.getrlimit(kind)
    lowest = limit if inherited == resource.RLIM_INFINITY else min(limit, inherited)
    resource.setrlimit(kind, (lowest, lowest))
