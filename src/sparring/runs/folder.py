"""The run folder: its identity, logs and checkpoints. It knows files, not what is in a checkpoint."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.errors import UsageError, require
from sparring.paths import replacing, sync
from sparring.runs.checkpoints import STATE, damage, read_json, read_state, save_patiently, seal
from sparring.runs.logs import append_rows, rows_in

FORMAT = 1
METRICS = "metrics.jsonl"
EPISODES = "episodes.jsonl"
SETBACKS = "setbacks.jsonl"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def unused(self) -> bool:
        return not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir()))

    def require_unused(self) -> None:
        require(
            self.unused,
            f"{self.path} is already in use; choose another --out, or continue a run there with: "
            f"sparring resume {self.path}",
        )

    def create(self, config: str, identity: Mapping[str, str]) -> None:
        self.require_unused()
        try:
            (self.path / "checkpoints").mkdir(parents=True)  # of two runs that start at once, one fails here
        except OSError as error:
            raise UsageError(f"cannot make the run folder {self.path}: {error.strerror}") from error
        self.save_config(config)
        (self.path / "run.json").write_text(json.dumps({"format": FORMAT, **identity}, indent=2) + "\n")

    def save_config(self, config: str) -> None:
        with replacing(self.config) as draft:
            draft.write_text(config, encoding="utf-8")

    def identity(self) -> dict[str, Any]:
        require((self.path / "run.json").is_file(), f"{self.path} is not a run folder: it has no run.json")
        identity = read_json(self.path / "run.json")
        require(
            identity.get("format") == FORMAT,
            f"{self.path} has run format {identity.get('format')}, and this version reads {FORMAT}; upgrade Sparring",
        )
        return identity

    @contextmanager
    def locked(self) -> Iterator[None]:
        with (self.path / "run.json").open("r+") as file:  # NFS locks only files that are open for writing
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another process is training in {self.path}") from None
            yield

    def append(self, log: str, rows: Iterable[Mapping[str, Any]]) -> None:
        append_rows(self.path / log, rows)

    def rows(self, log: str) -> Iterator[dict[str, Any]]:
        return (row for row, _ in rows_in(self.path / log))

    def validations(self) -> dict[int, float]:
        """The reward of each validation after step 0, by step."""
        rows = (row for row in self.rows(METRICS) if row["kind"] == "eval" and row["step"] and "reward" in row)
        return {row["step"]: row["reward"] for row in rows}

    def best(self) -> tuple[float, int] | None:
        """The highest validation reward of a checkpoint after step 0, and its step. The latest wins a tie."""
        saved = self.checkpoints()
        return max(((reward, step) for step, reward in self.validations().items() if step in saved), default=None)

    def stalled(self, step: int, patience: int | None) -> bool:
        """Whether, up to this step, the last `patience` validations have failed to beat those before them."""
        rewards = [reward for at, reward in self.validations().items() if at <= step] if patience else []
        return bool(patience and rewards and len(rewards) - 1 - rewards.index(max(rewards)) >= patience)

    def choose(self, wanted: str) -> tuple[int, str]:
        """The step of the checkpoint that a user names, and why it is that one."""
        saved = self.checkpoints()
        (_, best), last = self.best() or (0, 0), max(saved, default=0)
        steps = {"best": best or last, "last": last} | {str(step): step for step in saved}
        wanted = str(int(wanted)) if wanted.isdecimal() else wanted
        require(wanted in steps, f"checkpoint must be one of {', '.join(steps)}, not {wanted!r}")
        if wanted == "best" and best:
            return best, "the best by validation reward"
        return steps[wanted], "the last" if steps[wanted] == last else "as asked"

    def verified(self, step: int, advice: str = "choose another --checkpoint") -> Path:
        require(step in self.checkpoints(), f"{self.path} has no checkpoint yet")
        checkpoint = self.checkpoints()[step]
        require(not (fault := damage(checkpoint, learning=False)), f"{fault}; {advice}")
        return checkpoint

    def set_aside_damaged(self) -> list[str]:
        """Renames the latest checkpoints until a whole one is last, and says why. If none is whole, all stay."""
        faults: dict[Path, str] = {}
        for checkpoint in reversed(self.checkpoints().values()):
            if not (fault := damage(checkpoint, learning=True)):
                break
            faults[checkpoint] = fault
        else:
            require(not faults, f"no checkpoint of {self.path} is whole: {'; '.join(faults.values())}")
        for checkpoint in faults:
            self.set_aside(checkpoint, "damaged")
        return list(faults.values())

    def set_aside(self, checkpoint: Path, reason: str) -> None:
        """With a copy of the logs, whose later rows are about to be replaced."""
        try:
            for log in self._logs():
                shutil.copy(log, checkpoint)
            checkpoint.rename(checkpoint.with_name(f"{reason}-{checkpoint.name}-{os.urandom(2).hex()}"))
        except OSError as error:
            raise UsageError(f"cannot set {checkpoint} aside: {error.strerror}") from error

    def _logs(self) -> list[Path]:
        return [self.path / log for log in (METRICS, EPISODES) if (self.path / log).exists()]

    def setbacks(self) -> list[int]:
        """The steps that the run went back to, after a gradient that was not finite. Rewinding keeps them."""
        return [row["step"] for row in self.rows(SETBACKS)]

    def checkpoints(self) -> dict[int, Path]:
        """By step, oldest first."""
        folders = (self.path / "checkpoints").glob("step-*")
        return dict(sorted((int(f.name[5:]), f) for f in folders if f.name[5:].isdecimal()))

    def last_step(self) -> int:
        """Of a checkpoint. Before the first, -1."""
        return max(self.checkpoints(), default=-1)

    def commit(self, step: int, state: Mapping[str, Any], write: Callable[[Path], None], size: int = 0) -> None:
        """Saves a checkpoint of about `size` bytes, whole or not at all, with the point that the logs have reached."""
        logs = self._logs()
        text = json.dumps({**state, "step": step, "log_bytes": {log.name: log.stat().st_size for log in logs}})
        draft = self._cleared_scratch()  # first, as what a killed save left behind takes up room

        def save() -> None:
            try:
                draft.mkdir(parents=True)
                write(draft)
                (draft / STATE).write_text(text)
                shutil.copy(self.config, draft)
                seal(draft)
                for path in [*logs, *draft.iterdir(), draft]:
                    sync(path)
                draft.rename(draft.with_name(f"step-{step:06d}"))
            finally:
                self._cleared_scratch()

        save_patiently(save, self.path, size + len(text))
        sync(self.path / "checkpoints")

    def discard(self, checkpoint: Path) -> None:
        shutil.rmtree(checkpoint.rename(self._cleared_scratch()))  # a half-deleted one must not look like a checkpoint

    def rewind(self, checkpoint: Path | None) -> None:
        """Drops the log rows that came after the checkpoint, as those steps are about to be played again."""
        sizes = read_state(checkpoint)["log_bytes"] if checkpoint else {}
        metrics = self.path / METRICS
        require(  # step 0 is saved before the first step, so no crash leaves a run like this
            checkpoint or not metrics.exists() or b'"kind": "train"' not in metrics.read_bytes(),
            f"the checkpoints of {self.path} are gone, so it cannot go on; start a new run with --config {self.config}",
        )
        for log in self._logs():
            if log.stat().st_size > sizes.get(log.name, 0):
                os.truncate(log, sizes.get(log.name, 0))

    def _cleared_scratch(self) -> Path:
        scratch = self.path / "checkpoints" / "unfinished"
        shutil.rmtree(scratch, ignore_errors=True)
        return scratch
