"""The files that a program may read: the standard library, which is all that a fork server has on `sys.path`."""

import sys
from pathlib import Path

# Installed packages may hold task files, this one included.
_PRIVATE = ("site-packages", "dist-packages")


def library_folders() -> list[Path]:
    """Folders that may be listed."""
    return [folder for folder in map(Path, sys.path) if folder.is_dir()]


def library_paths() -> list[Path]:
    """Files and whole folders that may be read."""
    entries = (entry for folder in library_folders() for entry in folder.iterdir())
    return [entry for entry in entries if entry.name not in _PRIVATE and entry.exists()]
