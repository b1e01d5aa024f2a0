"""What the learner is told about one turn of the policy."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparring.model.packing import Row


@dataclass(frozen=True)
class Estimates:
    """The critic's view of each completion token, from before the step's first update."""

    values: Sequence[float]
    returns: Sequence[float]
    advantages: Sequence[float]


@dataclass(frozen=True)
class Trajectory:
    row: Row
    logprobs: Sequence[float]
    """What the sampler gave each completion token."""
    temperature: float
    advantage: float
    """Of the seat's whole episode. Under PPO it is still the reward, as the critic supplies the baseline."""
    last_turn: bool = True
    """If false, the next trajectory of the batch is the same seat's next turn in the same episode."""
    reference_logprobs: Sequence[float] = ()
    estimates: Estimates | None = None

    @property
    def token_advantages(self) -> Sequence[float]:
        return self.estimates.advantages if self.estimates else [self.advantage] * len(self.logprobs)
