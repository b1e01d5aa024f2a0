"""Credit assignment: from a step's episodes to what each of the policy's turns earned, by the run's algorithm."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sparring.learn.advantages import group_relative, seat_relative, tied
from sparring.learn.trajectory import Trajectory
from sparring.model.packing import Row
from sparring.rollout.driver import Episode
from sparring.workflows.settings import Settings

Groups = Mapping[tuple[str, str], Sequence[Episode]]  # comparable attempts, by task id and seat


def group(episodes: Sequence[Episode]) -> Groups:
    groups = defaultdict(list)
    for episode in episodes:
        for seat in episode.policy_seats:
            groups[episode.task.id, seat].append(episode)
    return groups


def rewards(groups: Groups) -> list[list[float]]:
    return [[episode.outcome.rewards[seat] for episode in attempts] for (_, seat), attempts in groups.items()]


def contested(groups: Groups) -> list[str]:
    """The task of each group whose rewards differ."""
    return [task_id for (task_id, _), scores in zip(groups, rewards(groups), strict=True) if not tied(scores)]


class Credit:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.baselines: dict[str, float] = {}
        """SPIRAL's moving mean of each seat's returns."""

    def assign(self, groups: Groups) -> list[Trajectory]:
        plays = [(seat, episode) for (_, seat), attempts in groups.items() for episode in attempts]
        advantages = self._advantages(rewards(groups), [seat for seat, _ in plays])
        return [
            trajectory
            for (seat, episode), advantage in zip(plays, advantages, strict=True)
            for trajectory in trajectories(episode, seat, advantage)
        ]

    def _advantages(self, groups: list[list[float]], seats: Sequence[str]) -> list[float]:
        settings = self._settings
        if settings.algorithm == "grpo":
            groups = group_relative(groups, settings.learn.scale_rewards)
        elif settings.learn.normalize_rewards:
            groups = group_relative(groups, "group")
        scores = [score for attempts in groups for score in attempts]
        if settings.algorithm == "spiral" and settings.spiral.baseline:
            scores, self.baselines = seat_relative(seats, scores, self.baselines, settings.spiral.decay)
        return scores  # under PPO the learner's critic goes on from here, token by token


def trajectories(episode: Episode, seat: str, advantage: float) -> list[Trajectory]:
    turns = [tokens for turn in episode.turns if turn.seat == seat and (tokens := turn.completion.tokens)]
    return [
        Trajectory(Row(turn.prompt, turn.completion), turn.logprobs, turn.temperature, advantage, number == len(turns))
        for number, turn in enumerate(turns, 1)
    ]
