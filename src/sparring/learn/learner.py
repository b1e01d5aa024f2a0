"""Updates the policy from a batch of trajectories. Every rank is given all of it, and works on its share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import save_file
from torch import Tensor

from sparring.errors import require
from sparring.learn.critic import Critic
from sparring.learn.loss import clipped_loss, kl_estimate
from sparring.learn.optimizers import Optimizer
from sparring.learn.scaling import LossScale
from sparring.learn.settings import STATE_FILE, LearnSettings, PPOSettings
from sparring.learn.trajectory import Trajectory
from sparring.model.batching import group_by_prompt
from sparring.model.loading import read_tensors
from sparring.model.logprobs import Chunk, backpropagate, score
from sparring.model.memory import within_memory
from sparring.model.packing import Row
from sparring.model.policy import Policy
from sparring.ranks import ALONE, Ranks
from sparring.sequences import chunks, divide

CRITIC = "critic"


class Learner:
    def __init__(
        self, policy: Policy, settings: LearnSettings, ranks: Ranks = ALONE, ppo: PPOSettings | None = None
    ) -> None:
        self.policy = policy
        self.ranks = ranks
        self.settings = settings
        offload = self._claim_memory()
        self.optimizer = Optimizer(settings.optimizer, policy.weights, settings.weight_decay, offload)
        self._warm_optimizer = Optimizer("adamw", policy.weights, settings.weight_decay, offload)
        self.critic = Critic(policy.network, ppo, self.ranks) if ppo else None
        head = dict(self.critic.head.named_parameters(CRITIC)) if self.critic else {}
        self._head_optimizer = Optimizer("adamw", head) if head else None
        self._weights = policy.weights | head
        self.scale = LossScale(needed=policy.network.hardware.dtype == torch.float16)

    def _claim_memory(self) -> bool:
        """For the gradient, its sum over ranks, the reference and the optimiser. Says whether the last is offloaded."""
        hardware, weights = self.policy.network.hardware, self.policy.weights.values()
        hardware.budget.claim(weights, 1 + (self.ranks.count > 1) + bool(self.settings.beta))
        moments = 2 * sum(weight.nbytes for weight in weights) / len(hardware.devices)
        offload = hardware.settings.offload_optimizer
        offload = hardware.cuda and moments > hardware.room / 2 if offload is None else offload
        hardware.budget.claim(weights, 0 if offload and hardware.cuda else 2)
        return offload

    def begin(self) -> None:
        """Marks the start of reinforcement learning. What a warm start did belongs to the reference."""
        self._warm_optimizer.algorithm.state.clear()
        if self.settings.beta:
            self.policy.fix_reference()

    def update(self, batch: Sequence[Trajectory], step: int, replay: Sequence[Row] = ()) -> dict[str, float]:
        """All of one step's updates. The completions of the `replay` rows are imitated along the way."""
        settings = self.settings
        learning_rate = settings.learning_rate_at(step)
        metrics = {"learning_rate": learning_rate}
        if settings.beta:
            batch = self._with_reference(batch)
        if self.critic:
            batch, metrics["explained_variance"] = self.critic.estimate(batch)
        minibatches = self._minibatches(batch)
        # The same divisor in every update, so that a replayed token weighs the same in whichever it falls.
        replay_tokens = count_tokens(replay) / len(minibatches) if settings.replay_weight else 0

        updates = []
        for _ in range(settings.epochs):
            for minibatch, rows in zip(minibatches, divide(replay, len(minibatches)), strict=True):
                update = self._afresh(partial(self._accumulate_with_replay, minibatch, rows, replay_tokens))
                updates.append(update | {"grad_norm": self._apply(self.optimizer, learning_rate)})
        return {name: fmean(update[name] for update in updates) for name in updates[0]} | {
            # From the samples, since the learner skips rows: the mean surprise is an unbiased estimate.
            "entropy": -fmean(logprob for trajectory in batch for logprob in trajectory.logprobs),
            "logprob_gap": updates[0]["logprob_gap"],  # later updates have moved on from the sampler's weights
            **metrics,
        }

    def _afresh(self, accumulate: Callable[[], dict[str, float]]) -> dict[str, float]:
        """After an overflow, or if memory runs out, the gradient so far is dropped and all of it is taken again.

        Either can befall one rank alone, so `accumulate` must not wait for the others.
        """

        def attempt() -> dict[str, float]:
            while True:
                for weight in self._weights.values():
                    weight.grad = None
                terms = accumulate()
                if self.scale.unscale(self._weights.values()):
                    return terms

        return self.ranks.total(within_memory(attempt, self.policy.network.sizes.shrink))

    def _accumulate_with_replay(
        self, batch: Sequence[Trajectory], rows: Sequence[Row], tokens: float
    ) -> dict[str, float]:
        update, weight = self.accumulate(batch), self.settings.replay_weight
        if not tokens:
            return update
        term = self._accumulate_imitation(rows, tokens / weight)
        return update | {"loss": update["loss"] + term, "replay_loss": term / weight}

    def accumulate(self, batch: Sequence[Trajectory]) -> dict[str, float]:
        """Adds the gradient of the loss, a mean over all of the batch's tokens however they are split up.

        The gradient and the metrics are this rank's terms, which sum to the whole.
        """
        tokens = count_tokens([trajectory.row for trajectory in batch])
        if not (self.settings.beta or self.settings.entropy_bonus or self.critic):
            # Such rows add nothing. One stays, if all are such, so that the gap is still measured.
            batch = [trajectory for trajectory in batch if trajectory.advantage] or batch[:1]
        measures = [torch.zeros(0, 6 if self.critic else 4, device=self.policy.network.hardware.device)]
        measures += [self._backward(part, tokens) for part in self._micro_batches(self.ranks.share(batch))]
        loss, gap, clipped, kl, *ppo_losses = torch.cat(measures).sum(0).tolist()
        scored = count_tokens([trajectory.row for trajectory in batch])
        metrics = {"loss": loss / tokens, "logprob_gap": gap / scored, "clipped_share": clipped / scored}
        if self.critic:
            metrics["policy_loss"], metrics["value_loss"] = (total / tokens for total in ppo_losses)
            metrics["loss"] += self.critic.settings.value_weight * metrics["value_loss"]
        return metrics | ({"kl": kl / scored} if self.settings.beta else {})

    def _backward(self, part: Sequence[Trajectory], tokens: int) -> Tensor:  # [tokens, 4, or 6 with a critic]
        settings, device = self.settings, self.policy.network.hardware.device
        sampled = torch.tensor([logprob for t in part for logprob in t.logprobs], device=device)
        reference = torch.tensor([logprob for t in part for logprob in t.reference_logprobs], device=device)
        advantages = torch.tensor([advantage for t in part for advantage in t.token_advantages], device=device)
        measures, policy_losses, ppo_losses = [], [], []

        def loss(chunk: Chunk) -> Tensor:
            logprobs = chunk.logprobs
            losses = clipped_loss(logprobs, sampled[chunk.span], advantages[chunk.span], settings.clip)
            policy_losses.append(losses.detach())
            kl = kl_estimate(logprobs, reference[chunk.span]) if settings.beta else torch.zeros_like(losses)
            losses = losses + settings.beta * kl
            if settings.entropy_bonus:
                losses = losses - settings.entropy_bonus * chunk.entropy()
            gap = logprobs - sampled[chunk.span]
            measures.append(torch.stack([losses, gap.abs(), gap.expm1().abs() > settings.clip, kl], 1).detach())
            return losses / tokens

        def value_loss(critic: Critic, states: Tensor) -> Tensor:
            losses = critic.losses(part, states)
            ppo_losses.extend([torch.cat(policy_losses), losses.detach()])
            return critic.settings.value_weight * losses.sum() / tokens

        state_loss = partial(value_loss, self.critic) if self.critic else None
        backpropagate(
            self.policy.network, [t.row for t in part], part[0].temperature, loss, state_loss, self.scale.factor
        )
        return torch.column_stack([torch.cat(measures), *ppo_losses])

    def imitate(self, rows: Sequence[Row], learning_rate: float) -> dict[str, float]:
        """One supervised update toward the rows' completions."""
        update = self._afresh(lambda: {"loss": self._accumulate_imitation(rows, count_tokens(rows))})
        return update | {"grad_norm": self._apply(self._warm_optimizer, learning_rate)}

    def _accumulate_imitation(self, rows: Sequence[Row], divisor: float) -> float:
        network, share = self.policy.network, self.ranks.share(rows)
        parts = ([share[index] for index in indices] for indices in network.micro_batches(share))
        losses = [
            backpropagate(network, part, 1.0, lambda chunk: -chunk.logprobs / divisor, scale=self.scale.factor)
            for part in parts
        ]
        return torch.cat(losses).sum().item() if losses else 0.0

    def _apply(self, optimizer: Optimizer, learning_rate: float) -> float:
        self.ranks.sum_gradients(self._weights.values())
        norm = optimizer.step(learning_rate, self.settings.max_grad_norm)
        # The value head is clipped apart, so that a cold critic's large errors do not shrink the policy's update.
        if self.critic and self._head_optimizer:
            self._head_optimizer.step(self.critic.settings.value_learning_rate, self.settings.max_grad_norm)
        self.policy.changed()
        return norm

    def _minibatches(self, batch: Sequence[Trajectory]) -> list[Sequence[Trajectory]]:
        """Equal runs of the batch, ordered by prompt so that each prompt is still shared."""
        groups = group_by_prompt([trajectory.row.prompt for trajectory in batch])
        ordered = [batch[index] for group in groups.values() for index in group]
        return chunks(ordered, self.settings.minibatches)

    def _micro_batches(self, batch: Sequence[Trajectory]) -> Iterator[list[Trajectory]]:
        for temperature in dict.fromkeys(trajectory.temperature for trajectory in batch):
            alike = [trajectory for trajectory in batch if trajectory.temperature == temperature]
            for indices in self.policy.network.micro_batches([trajectory.row for trajectory in alike]):
                yield [alike[index] for index in indices]

    def _with_reference(self, batch: Sequence[Trajectory]) -> list[Trajectory]:
        scores = self.ranks.map(self._reference_logprobs, batch)
        return [replace(t, reference_logprobs=logprobs) for t, logprobs in zip(batch, scores, strict=True)]

    def _reference_logprobs(self, batch: Sequence[Trajectory]) -> list[list[float]]:
        scored: dict[int, list[float]] = {}
        with self.policy.as_reference():
            for part in self._micro_batches(batch):
                scores = score(self.policy.network, [trajectory.row for trajectory in part], part[0].temperature)
                scored |= {id(trajectory): logprobs.tolist() for trajectory, logprobs in zip(part, scores, strict=True)}
        return [scored[id(trajectory)] for trajectory in batch]

    def save(self, folder: Path) -> None:
        self.policy.save(folder)
        tensors = {f"reference/{name}": weight for name, weight in self.policy.reference.items()}
        if self.critic:
            tensors |= self.critic.head.state_dict(prefix=f"weight/{CRITIC}.")
        for optimizer in filter(None, (self.optimizer, self._head_optimizer)):
            tensors |= optimizer.state()
        save_file(tensors | self.scale.state(), folder / STATE_FILE)

    def load(self, folder: Path) -> None:
        """A run may change its algorithm: a critic that was not saved starts cold, and one not needed is dropped."""
        self.policy.load(folder)
        head = self.critic.head.state_dict(prefix=f"{CRITIC}.") if self.critic else {}
        for key, value in read_tensors(folder / STATE_FILE).items():
            kind, name = key.split("/")
            if name.startswith(f"{CRITIC}.") and not self.critic:
                continue
            if kind == "scale":
                self.scale.restore(value)
                continue
            if kind == "weight":
                head[name].copy_(value)
                continue
            require(name in self._weights, f"{folder} was trained with other policy settings")
            if kind == "reference":
                self.policy.reference[name] = value.to(self._weights[name].device, copy=True)
                continue
            for optimizer in filter(None, (self.optimizer, self._head_optimizer)):
                optimizer.restore(kind, name, value)


def count_tokens(rows: Sequence[Row]) -> int:
    return sum(len(row.completion) for row in rows)
