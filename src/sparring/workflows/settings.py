"""All settings of a run. They load without torch, so that mistakes are reported at once."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import yaml

from sparring.errors import require
from sparring.learn.settings import LearnSettings, PPOSettings, SpiralSettings
from sparring.model.settings import HardwareSettings, PolicySettings
from sparring.rollout.game import Game, Task, digest
from sparring.rollout.players import MODEL_PLAYERS, Seat
from sparring.runs.folder import RunFolder
from sparring.runs.store import FILE, Store
from sparring.runs.trackers import TrackerSettings
from sparring.sandbox import SandboxSettings
from sparring.tasks.curriculum import CurriculumSettings
from sparring.tasks.selection import DataSettings, selected
from sparring.tasks.splits import Splits


@dataclass(frozen=True)
class RolloutSettings:
    """The episodes of one step."""

    tasks: int = 16
    """Different tasks in each step."""
    group_size: int = 8
    """Attempts at each task. PPO and SPIRAL can do with 1; all tasks are then drawn alike."""
    idle_weight: float = 0.05
    """A task whose attempts keep tying or all failing is drawn this much less often. 1 draws all tasks alike."""
    replay: int = 0
    """The best solutions of this many solved tasks are imitated in each step, if the game keeps solutions."""
    snapshot_every: int = 20
    """Steps after which a snapshot seat catches up with the policy."""

    def __post_init__(self) -> None:
        require(self.tasks > 0, "tasks must be positive")
        require(self.snapshot_every > 0, "snapshot_every must be positive")
        require(self.group_size > 0, "group_size must be positive")
        require(self.replay >= 0, "replay must not be negative")
        require(0 < self.idle_weight <= 1, "idle_weight must be above 0 and at most 1")


@dataclass(frozen=True)
class WarmStartSettings:
    """Supervised steps on the game's demonstrations and the stored solutions, before reinforcement learning."""

    steps: int = 0
    """0 for no warm start."""
    tasks: int = 16
    """Tasks in each step."""
    learning_rate: float = 1e-3
    """Falls linearly to zero over the warm start."""

    def __post_init__(self) -> None:
        require(self.steps >= 0, "steps must not be negative")
        require(self.tasks > 0 and self.learning_rate > 0, "tasks and learning_rate must be positive")


@dataclass(frozen=True)
class EvalSettings:
    """Validation, with the policy greedy. It always runs before the first step and after the last."""

    every: int = 50
    """Steps between validations. 0 for none in between."""
    limit: int | None = None
    """Use only this many validation tasks."""
    patience: int | None = None
    """Stop early after this many validations in a row without a new best reward."""

    def __post_init__(self) -> None:
        require(self.every >= 0, "every must not be negative")
        require(self.limit is None or self.limit > 0, "limit must be positive")
        require(self.patience is None or self.patience > 0, "patience must be positive")
        require(self.every or not self.patience, "patience needs validations, so every must be above 0")


@dataclass(frozen=True)
class ShowSettings:
    """Episodes for you to read."""

    every: int = 10
    """Every this many steps, the step's episodes go to episodes.jsonl. 0 for never."""
    count: int = 2
    """How many of them are also shown in the terminal."""

    def __post_init__(self) -> None:
        require(self.every >= 0 and self.count >= 0, "every and count must not be negative")


@dataclass(frozen=True)
class CheckpointSettings:
    """Checkpoints. There is always one at step 0, at the last step, and after a step that was interrupted."""

    every: int = 25
    """Steps between checkpoints."""
    keep: int = 3
    """How many of the latest stay, beside that of step 0 and the best by validation reward."""

    def __post_init__(self) -> None:
        require(self.every > 0 and self.keep > 0, "every and keep must be positive")


@dataclass(frozen=True)
class Settings:
    """The run."""

    model: str = "Qwen/Qwen2.5-Coder-0.5B-Instruct"
    """The model to train: an id on huggingface.co, or a folder."""
    tasks: str = "starter"
    """The name of a task set, or a file."""
    steps: int = 500
    """The step to stop at."""
    seed: int = 0
    """All chance in the run follows from it."""
    store: str | None = None
    """The solution store, for a game that keeps solutions. By default solutions.sqlite in the run folder."""
    algorithm: Literal["grpo", "ppo", "spiral"] = "grpo"
    """What a reward is measured against: other attempts at the task, a learned critic, or the seat's moving mean."""
    data: DataSettings = field(default_factory=DataSettings)
    policy: PolicySettings = field(default_factory=PolicySettings)
    rollout: RolloutSettings = field(default_factory=RolloutSettings)
    curriculum: CurriculumSettings = field(default_factory=CurriculumSettings)
    learn: LearnSettings = field(default_factory=LearnSettings)
    ppo: PPOSettings = field(default_factory=PPOSettings)
    spiral: SpiralSettings = field(default_factory=SpiralSettings)
    warm_start: WarmStartSettings = field(default_factory=WarmStartSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    show: ShowSettings = field(default_factory=ShowSettings)
    track: TrackerSettings = field(default_factory=TrackerSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    hardware: HardwareSettings = field(default_factory=HardwareSettings)

    def __post_init__(self) -> None:
        require(self.steps >= 0, "steps must not be negative")
        require(0 <= self.seed < 2**63, "seed must be at least 0 and below 2**63")
        if self.hardware.sampler == "vllm":
            plain = self.policy.method == "lora" and not self.policy.quantize
            require(plain, "hardware.sampler vllm needs policy.method lora, and no policy.quantize")
        if self.rollout.group_size == 1:
            advice = "rollout: group_size must be at least 2, as {} with each other"
            require(self.algorithm != "grpo", advice.format("GRPO compares a task's attempts"))
            require(not self.learn.normalize_rewards, advice.format("learn.normalize_rewards compares attempts"))
            require(
                self.algorithm != "ppo" or self.rollout.tasks > 1,
                "rollout: tasks or group_size must be at least 2, as PPO whitens advantages over a step's episodes",
            )


@dataclass(frozen=True)
class Experiment:
    name: str
    """Finds the game's class again."""
    game: Game[Any]
    seats: Mapping[str, Seat]
    settings: Settings

    def __post_init__(self) -> None:
        players = [*MODEL_PLAYERS, *self.game.scripts]
        for name, seat in self.seats.items():
            require(seat.player in players, f"seats.{name}.player must be {' or '.join(players)}, not {seat.player!r}")
        require(self.learners, "no seat has the player 'policy'")

    def require_trainable(self) -> None:
        """What training asks beyond evaluation."""
        self.settings.track.require_installed()
        for name in self.learners:
            require(
                self.seats[name].top_k is None and self.seats[name].top_p == 1,
                f"seats.{name}: top_k and top_p would bias the gradient of a seat that learns; "
                "lower its temperature instead",
            )

    @property
    def learners(self) -> tuple[str, ...]:
        return tuple(name for name, seat in self.seats.items() if seat.player == "policy")

    def slowed(self, factor: float) -> "Experiment":
        """With the policy's learning rates times `factor`."""
        learn, warm_start = self.settings.learn, self.settings.warm_start
        learn = replace(learn, learning_rate=learn.learning_rate * factor)
        warm_start = replace(warm_start, learning_rate=warm_start.learning_rate * factor)
        return replace(self, settings=replace(self.settings, learn=learn, warm_start=warm_start))

    def finished_in(self, folder: RunFolder) -> bool:
        reached = folder.last_step()
        return reached >= self.settings.steps or folder.stalled(reached, self.settings.eval.patience)

    def splits(self) -> Splits[Any]:
        settings = self.settings
        return selected(self.game.load_tasks(settings.tasks, settings.seed), settings.data, settings.seed)

    def store(self, folder: Path) -> Store:
        """The store that the settings name, or else the one in `folder`."""
        return Store(Path(self.settings.store or folder / FILE))

    def best_texts(self, store: Store, tasks: Iterable[Task]) -> dict[str, str]:
        """The best stored solution of each task that has one, by id, as the policy would write it."""
        return {task.id: text for task in tasks if (text := store.best_text(digest(task), self.game.source_text))}

    def to_yaml(self) -> str:
        rules: Any = self.game
        sections = {"game": asdict(rules), "seats": {name: asdict(seat) for name, seat in self.seats.items()}}
        tree = asdict(self.settings) | {name: section for name, section in sections.items() if section}
        return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, width=120)
