"""Landlock: let this process and its children read the standard library, and touch no other file."""

import os
import struct
import sys
from pathlib import Path

from sparring.sandbox.linux import syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_READ_FILE, _READ_DIR = 1 << 2, 1 << 3
_ALL_RIGHTS = (1 << 13) - 1  # those of the first ABI; seccomp denies the calls that later ones cover

# Installed packages may hold task files, this one included.
_PRIVATE = ("site-packages", "dist-packages")


def available() -> bool:
    try:
        return syscall(_CREATE_RULESET, 0, 0, _GET_VERSION) >= 1
    except OSError:
        return False


def restrict() -> None:
    """Confine this process for good. `sys.path` must hold only the standard library."""
    ruleset = syscall(_CREATE_RULESET, struct.pack("Q", _ALL_RIGHTS), 8, 0)
    for folder in filter(Path.is_dir, map(Path, sys.path)):
        _allow(ruleset, folder, _READ_DIR)
        for entry in folder.iterdir():
            if entry.name not in _PRIVATE and entry.exists():
                _allow(ruleset, entry, _READ_FILE)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    os.close(descriptor)
