"""Landlock: let this process and its children read the standard library, and keep files in the working directory."""

import os
import struct
import sys

from sparring.sandbox.library import library_folders, library_paths
from sparring.sandbox.syscalls import syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE, _MAKE_FILE = (1 << bit for bit in (1, 2, 3, 4, 5, 8))
_ALL_RIGHTS = (1 << 13) - 1  # those of the first ABI; seccomp denies the calls that later ones cover


def available() -> bool:
    try:
        return sys.platform == "linux" and syscall(_CREATE_RULESET, 0, 0, _GET_VERSION) >= 1
    except OSError:
        return False


def restrict() -> None:
    """Confine this process for good."""
    ruleset = syscall(_CREATE_RULESET, struct.pack("Q", _ALL_RIGHTS), 8, 0)
    for paths, rights in (
        (library_folders(), _READ_DIR),
        (library_paths(), _READ_FILE),
        ([os.curdir], _WRITE_FILE | _READ_FILE | _READ_DIR | _REMOVE_FILE | _MAKE_FILE),
        ([os.pardir], _REMOVE_DIR),  # for the server to clear up; seccomp denies it to children
    ):
        for path in paths:
            descriptor = os.open(path, os.O_PATH)
            syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
