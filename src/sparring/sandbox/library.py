"""The files that a program may read: the standard library, which is all that a fork server has on `sys.path`."""

import os
import sys

# Installed packages may hold task files, this one included.
_PRIVATE = ("site-packages", "dist-packages")


def library_folders() -> list[str]:
    """Folders that may be listed."""
    return list(filter(os.path.isdir, sys.path))


def library_paths() -> list[str]:
    """Files and whole folders that may be read."""
    paths = (f"{folder}/{name}" for folder in library_folders() for name in os.listdir(folder) if name not in _PRIVATE)
    return list(filter(os.path.exists, paths))
