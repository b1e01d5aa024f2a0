"""Updates the policy from a batch of trajectories, and holds the optimiser's state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import save_file
from torch import Tensor

from sparring.errors import require
from sparring.learn.distributed import Ranks
from sparring.learn.loss import clipped_loss, kl_estimate
from sparring.learn.settings import LearnSettings
from sparring.model.loading import read_tensors
from sparring.model.logprobs import Chunk, backpropagate, score
from sparring.model.packing import Row, group_by_prompt
from sparring.model.policy import Policy

STATE_FILE = "learner.safetensors"


@dataclass(frozen=True)
class Trajectory:
    row: Row
    logprobs: Sequence[float]
    """What the sampler gave each completion token."""
    temperature: float
    advantage: float
    reference_logprobs: Sequence[float] = ()


class Learner:
    def __init__(self, policy: Policy, settings: LearnSettings, ranks: Ranks | None = None) -> None:
        self.policy = policy
        self.ranks = ranks or Ranks()
        self.settings = settings
        self.optimizer = torch.optim.AdamW(policy.weights.values(), weight_decay=settings.weight_decay, fused=True)

    def begin(self) -> None:
        """Marks the start of reinforcement learning. What a warm start did belongs to the reference."""
        self.optimizer.state.clear()
        if self.settings.beta:
            self.policy.fix_reference()

    def update(self, batch: Sequence[Trajectory], step: int) -> dict[str, float]:
        learning_rate = self.settings.learning_rate_at(step)
        if self.settings.beta:
            batch = self._with_reference(batch)
        updates = []
        for minibatch in self._minibatches(batch) * self.settings.epochs:
            updates.append(self.accumulate(minibatch) | {"grad_norm": self._apply(learning_rate)})
        return {name: fmean(update[name] for update in updates) for name in updates[0]} | {
            # From the samples, since the learner skips rows: the mean surprise is an unbiased estimate.
            "entropy": -fmean(logprob for trajectory in batch for logprob in trajectory.logprobs),
            "logprob_gap": updates[0]["logprob_gap"],  # later updates have moved on from the sampler's weights
            "learning_rate": learning_rate,
        }

    def accumulate(self, batch: Sequence[Trajectory]) -> dict[str, float]:
        """Adds the gradient of the loss, a mean over all of the batch's tokens however they are split up."""
        tokens = self._count_tokens([trajectory.row for trajectory in batch])
        if not (self.settings.beta or self.settings.entropy_bonus):
            # Such rows add nothing. One stays, if all are such, so that the gap is still measured.
            batch = [trajectory for trajectory in batch if trajectory.advantage] or batch[:1]
        measures = torch.cat([self._backward(part, tokens) for part in self._micro_batches(batch)])
        loss, gap, clipped, kl = measures.mean(0).tolist()
        metrics = {"loss": loss * len(measures) / tokens, "logprob_gap": gap, "clipped_share": clipped}
        return metrics | ({"kl": kl} if self.settings.beta else {})

    def _backward(self, part: Sequence[Trajectory], tokens: int) -> Tensor:  # [tokens, 4]
        settings, device = self.settings, self.policy.network.hardware.device
        sampled = torch.tensor([logprob for t in part for logprob in t.logprobs], device=device)
        reference = torch.tensor([logprob for t in part for logprob in t.reference_logprobs], device=device)
        advantages = torch.tensor([t.advantage for t in part for _ in t.logprobs], device=device)
        measures = []

        def loss(chunk: Chunk) -> Tensor:
            logprobs = chunk.logprobs
            losses = clipped_loss(logprobs, sampled[chunk.span], advantages[chunk.span], settings.clip)
            kl = kl_estimate(logprobs, reference[chunk.span]) if settings.beta else torch.zeros_like(losses)
            losses = losses + settings.beta * kl
            if settings.entropy_bonus:
                losses = losses - settings.entropy_bonus * chunk.entropy
            gap = logprobs - sampled[chunk.span]
            measures.append(torch.stack([losses, gap.abs(), gap.expm1().abs() > settings.clip, kl], 1).detach())
            return losses / tokens

        backpropagate(self.policy.network, [t.row for t in part], part[0].temperature, loss)
        return torch.cat(measures)

    def imitate(self, rows: Sequence[Row], learning_rate: float) -> dict[str, float]:
        """One supervised update toward the rows' completions."""
        network = self.policy.network
        tokens = self._count_tokens(rows)
        losses = [
            backpropagate(network, [rows[index] for index in indices], 1.0, lambda chunk: -chunk.logprobs / tokens)
            for indices in network.micro_batches(rows)
        ]
        return {"loss": torch.cat(losses).sum().item(), "grad_norm": self._apply(learning_rate)}

    def _count_tokens(self, rows: Sequence[Row]) -> int:
        return self.ranks.total(sum(len(row.completion) for row in rows), self.policy.network.hardware.device)

    def _apply(self, learning_rate: float) -> float:
        weights = self.policy.weights.values()
        self.ranks.sum_gradients(weights)
        norm = torch.nn.utils.clip_grad_norm_(weights, self.settings.max_grad_norm)
        require(norm.isfinite(), "the gradient is not finite; lower the learning rate in config.yaml, and resume")
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.policy.changed()
        return norm.item()

    def _minibatches(self, batch: Sequence[Trajectory]) -> list[list[Trajectory]]:
        """Equal runs of the batch, ordered by prompt so that each prompt is still shared."""
        groups = group_by_prompt([trajectory.row.prompt for trajectory in batch])
        ordered = [batch[index] for group in groups.values() for index in group]
        count = min(self.settings.minibatches, len(batch))
        return [ordered[len(batch) * part // count : len(batch) * (part + 1) // count] for part in range(count)]

    def _micro_batches(self, batch: Sequence[Trajectory]) -> Iterator[list[Trajectory]]:
        for temperature in dict.fromkeys(trajectory.temperature for trajectory in batch):
            alike = [trajectory for trajectory in batch if trajectory.temperature == temperature]
            for indices in self.policy.network.micro_batches([trajectory.row for trajectory in alike]):
                yield [alike[index] for index in indices]

    def _with_reference(self, batch: Sequence[Trajectory]) -> list[Trajectory]:
        scored: dict[int, list[float]] = {}
        with self.policy.as_reference():
            for part in self._micro_batches(batch):
                scores = score(self.policy.network, [trajectory.row for trajectory in part], part[0].temperature)
                scored |= {id(trajectory): logprobs.tolist() for trajectory, logprobs in zip(part, scores, strict=True)}
        return [replace(trajectory, reference_logprobs=scored[id(trajectory)]) for trajectory in batch]

    def save(self, folder: Path) -> None:
        self.policy.save(folder)
        tensors = {f"reference/{name}": weight for name, weight in self.policy.reference.items()}
        for name, weight in self.policy.weights.items():
            tensors |= {f"{kind}/{name}": value for kind, value in self.optimizer.state.get(weight, {}).items()}
        save_file(tensors, folder / STATE_FILE)

    def load(self, folder: Path) -> None:
        self.policy.load(folder)
        for key, value in read_tensors(folder / STATE_FILE).items():
            kind, name = key.split("/")
            require(name in self.policy.weights, f"{folder} was trained with other policy settings")
            weight = self.policy.weights[name]
            if kind == "reference":
                self.policy.reference[name] = value.to(weight.device, copy=True)
            else:
                self.optimizer.state[weight][kind] = value.to(weight.device, copy=True)
