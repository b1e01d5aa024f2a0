"""Paths as users type them."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]


def home_expanded(path: StrPath) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
