"""The built-in games, and how a game is found by its name."""

import importlib
import importlib.util
import sys
from dataclasses import is_dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from sparring.errors import UsageError, require
from sparring.rollout.game import Game

BUILT_IN = {
    name.lower(): f"sparring.games.{name.lower()}:{name}"
    for name in ("Compress", "Golf", "Execute", "Predict", "TicTacToe")
}


def find_game(name: str) -> type[Game[Any]]:
    where, _, class_name = BUILT_IN.get(name, name).rpartition(":")
    require(where, f"there is no game {name!r}; choose {', '.join(BUILT_IN)}, file.py:Class or package.module:Class")
    game = getattr(load_module(where), class_name, None)
    if not (isinstance(game, type) and issubclass(game, Game)):
        raise UsageError(f"{where} has no subclass of sparring.Game named {class_name}")
    require(is_dataclass(game) and hasattr(game, "seats"), f"{name} must be a dataclass, and declare its seats")
    return game


def portable_name(name: str) -> str:
    """A name that finds the same game from any working directory."""
    where, _, class_name = name.rpartition(":")
    return f"{Path(where).resolve()}:{class_name}" if where.endswith(".py") else name


def load_module(where: str) -> ModuleType:
    if not where.endswith(".py"):
        try:
            return importlib.import_module(where)
        except ModuleNotFoundError as error:
            raise UsageError(f"cannot import {where}: {error}") from error
    require(Path(where).is_file(), f"{where}: no such file")
    spec = importlib.util.spec_from_file_location(f"sparring_game_{Path(where).stem}", where)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up
    spec.loader.exec_module(module)
    return module
