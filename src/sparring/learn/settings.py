"""Settings of the learner. They load without torch, so that mistakes are reported at once."""

import math
from dataclasses import dataclass
from typing import Literal

from sparring.errors import require

FINAL_SHARE = 0.1  # of the learning rate, where a decay ends; a run that goes on past its horizon still learns


@dataclass(frozen=True)
class LearnSettings:
    """The update: GRPO with a clipped objective, under AdamW."""

    learning_rate: float = 5e-5
    """Peak learning rate."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """A decay ends at a tenth of the peak."""
    warmup_steps: int = 0
    """Steps over which the learning rate first rises."""
    horizon: int | None = None
    """The step at which a decay ends. By default the --steps that the run starts with."""
    scale_rewards: Literal["group", "batch", "none"] = "group"
    """Divide advantages by their spread in the group, in the whole batch, or not at all."""
    clip: float = 0.2
    """How far from 1 a token's probability ratio may move and still be pushed further."""
    beta: float = 0.0
    """Weight of the KL penalty toward the policy as it was before the first step."""
    entropy_bonus: float = 0.0
    """Weight of the entropy bonus."""
    epochs: int = 1
    """Passes over each batch of episodes."""
    minibatches: int = 1
    """Updates in each pass."""
    max_grad_norm: float = 1.0
    """Gradients are scaled down to this norm."""
    weight_decay: float = 0.0
    """AdamW's weight decay."""

    def __post_init__(self) -> None:
        for name in ("learning_rate", "clip", "epochs", "minibatches", "max_grad_norm"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        for name in ("warmup_steps", "beta", "entropy_bonus", "weight_decay"):
            require(getattr(self, name) >= 0, f"{name} must not be negative")
        require(self.horizon is None or self.horizon > 0, "horizon must be positive")

    def learning_rate_at(self, step: int) -> float:
        """Steps count from 1."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        if self.schedule == "constant" or self.horizon is None:
            return self.learning_rate
        done = min(1, (step - self.warmup_steps - 1) / max(1, self.horizon - self.warmup_steps - 1))
        left = 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (FINAL_SHARE + (1 - FINAL_SHARE) * left)
