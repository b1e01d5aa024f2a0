"""Keeps a checkpoint's files whole: room on the disk, retries, and checksums."""

import errno
import hashlib
import json
import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sparring.errors import UsageError
from sparring.learn.settings import STATE_FILE

STATE, CHECKSUMS = "state.json", "checksums.json"
WAITS = tuple(2**n for n in range(9))  # seconds between attempts: long enough in all for someone to free some space

log = logging.getLogger(__name__)


def save_patiently(save: Callable[[], None], folder: Path, size: int) -> None:
    """`save` writes about `size` bytes into `folder`, and may be called again after a failure."""
    for wait in (*WAITS, None):
        try:
            if (free := shutil.disk_usage(folder).free) < size:
                raise OSError(errno.ENOSPC, f"it needs {size / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB")
            save()
            return
        except (OSError, SafetensorError) as error:
            cause = f"cannot save a checkpoint in {folder}: {getattr(error, 'strerror', None) or error}"
            if wait is None:
                raise UsageError(f"{cause}. The earlier ones are whole, and the run can resume from them") from error
            log.warning("Trying again in %d s: %s.", wait, cause)
            time.sleep(wait)


def seal(checkpoint: Path) -> None:
    """Settings files are left out, as people have reasons to edit them."""
    files = [checkpoint / STATE, *checkpoint.glob("*.safetensors")]
    (checkpoint / CHECKSUMS).write_text(json.dumps({file.name: _checksum(file) for file in files}))


def damage(checkpoint: Path, learning: bool) -> str | None:
    """What is wrong with it, if anything. Without checksums, only files that are cut short or garbled show."""
    file, unread = checkpoint / CHECKSUMS, () if learning else (STATE_FILE,)
    try:
        sums = dict(json.loads(file.read_bytes())) if file.exists() else {}
        for name, expected in sums.items():
            if name not in unread and _checksum(file := checkpoint / name) != expected:
                return f"{file} is damaged: it has changed since it was saved"
        for file in [checkpoint / STATE, *checkpoint.glob("*config.json")]:
            json.loads(file.read_bytes())
        for file in checkpoint.glob("*.safetensors"):
            if file.name not in unread:
                safe_open(file, "numpy")
    except (FileNotFoundError, ValueError, TypeError, SafetensorError) as error:
        return f"{file} is damaged: {error}"
    except OSError as error:  # such as a missing permission, which says nothing about the file
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
    return None


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_state(checkpoint: Path) -> dict[str, Any]:
    return read_json(checkpoint / STATE)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
