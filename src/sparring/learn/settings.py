"""Settings of the learner. They load without torch, so that mistakes are reported at once."""

import math
from dataclasses import dataclass
from typing import Literal

from sparring.errors import require

STATE_FILE = "learner.safetensors"  # in a checkpoint; only training reads it
FINAL_SHARE = 0.1  # of the learning rate, where a decay ends; a run that goes on past its horizon still learns


@dataclass(frozen=True)
class LearnSettings:
    """The update: a clipped objective, whatever the algorithm."""

    learning_rate: float = 5e-5
    """Peak learning rate."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """A decay ends at a tenth of the peak."""
    warmup_steps: int = 0
    """Steps over which the learning rate first rises."""
    horizon: int | None = None
    """The step at which a decay ends. By default the --steps that the run starts with."""
    scale_rewards: Literal["group", "batch", "none"] = "group"
    """GRPO: divide advantages by their spread in the group, in the whole batch, or not at all."""
    normalize_rewards: bool = False
    """PPO and SPIRAL: first bring a seat's rewards for each task of the step to mean 0 and deviation 1."""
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
    """The optimiser's weight decay."""
    replay_weight: float = 0.2
    """Weight of the supervised loss on replayed answers."""
    optimizer: Literal["adamw", "sgd", "adafactor"] = "adamw"
    """SGD has momentum 0.9, and needs a far larger learning rate. The warm start and the critic always use AdamW."""

    def __post_init__(self) -> None:
        for name in ("learning_rate", "clip", "epochs", "minibatches", "max_grad_norm"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        for name in ("warmup_steps", "beta", "entropy_bonus", "weight_decay", "replay_weight"):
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


@dataclass(frozen=True)
class PPOSettings:
    """The critic, for --algorithm ppo. Clipping, KL, entropy, epochs and minibatches are in the section learn."""

    gamma: float = 1.0
    """Discount for each token between a choice and the reward."""
    gae_lambda: float = 1.0
    """Below 1, early tokens learn from the critic more than from the reward, which needs a critic that is trained."""
    value_clip: float = 0.5
    """How far a value may move in one step and still be pushed further, in units of reward."""
    value_weight: float = 0.1
    """Weight of the value loss: how hard the critic pulls on the weights that it shares with the policy."""
    value_learning_rate: float = 0.02
    """Of the value head, and constant. It suits rewards that vary by about 1."""

    def __post_init__(self) -> None:
        require(0 < self.gamma <= 1, "gamma must be above 0 and at most 1")
        require(0 <= self.gae_lambda <= 1, "gae_lambda must be from 0 to 1")
        for name in ("value_clip", "value_weight", "value_learning_rate"):
            require(getattr(self, name) > 0, f"{name} must be positive")


@dataclass(frozen=True)
class SpiralSettings:
    """The seats' baselines, for --algorithm spiral."""

    baseline: bool = True
    """Subtract each seat's moving mean return. If false, the advantage is the return itself."""
    decay: float = 0.95
    """The share of a baseline that stays with each episode."""

    def __post_init__(self) -> None:
        require(0 <= self.decay < 1, "decay must be at least 0 and below 1")
