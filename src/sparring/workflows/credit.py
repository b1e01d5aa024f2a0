"""Credit assignment: from a step's episodes to what each of the policy's turns earned, by the run's algorithm."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sparring.learn.advantages import group_relative, seat_relative, tied
from sparring.learn.trajectory import Trajectory
from sparring.model.packing import Row
from sparring.rollout.driver import Episode, Play
from sparring.rollout.players import Tokens
from sparring.workflows.settings import Settings

Groups = Mapping[tuple[str, str, int | None], Sequence[Play]]


def group(episodes: Sequence[Episode]) -> Groups:
    """Comparable plays: a seat's attempts at a task or, if each has its own reward, its answers in one attempt."""
    groups = defaultdict(list)
    for episode in episodes:
        for play in episode.plays():
            groups[episode.task.id, play.seat, episode.attempt if play.separate else None].append(play)
    return groups


def rewards(groups: Groups) -> list[list[float]]:
    return [[play.reward for play in plays] for plays in groups.values()]


def contested(groups: Groups) -> list[str]:
    """The task of each group whose rewards differ."""
    return [task_id for (task_id, *_), scores in zip(groups, rewards(groups), strict=True) if not tied(scores)]


class Credit:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.baselines: dict[str, float] = {}
        """SPIRAL's moving mean of each seat's returns."""

    def assign(self, groups: Groups) -> list[Trajectory]:
        plays = [play for comparable in groups.values() for play in comparable]
        advantages = self._advantages(rewards(groups), [play.seat for play in plays])
        return [
            trajectory
            for play, advantage in zip(plays, advantages, strict=True)
            for trajectory in trajectories(play.turns, advantage)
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


def trajectories(turns: Sequence[Tokens], advantage: float) -> list[Trajectory]:
    return [
        Trajectory(Row(turn.prompt, turn.completion), turn.logprobs, turn.temperature, advantage, number == len(turns))
        for number, turn in enumerate(turns, 1)
    ]
