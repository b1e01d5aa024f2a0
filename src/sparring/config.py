"""Assembles an experiment. Later wins: defaults, preset, YAML file, SPARRING_* environment variables, flags."""

import copy
import math
import os
import re
from argparse import SUPPRESS
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, fields, is_dataclass, replace
from difflib import get_close_matches
from importlib import resources
from pathlib import Path
from types import NoneType
from typing import Any, Self, get_args, get_type_hints

import yaml
from jsonargparse import ArgumentError, ArgumentParser, set_parsing_settings

from sparring.errors import UsageError, require
from sparring.games import BUILT_IN, find_game, portable_name
from sparring.paths import home_expanded
from sparring.rollout.players import Seat
from sparring.sandbox import SandboxSettings
from sparring.tasks.mbpp import EDITIONS
from sparring.workflows.settings import Experiment, Settings

PRESETS = resources.files("sparring") / "presets"
MAX_CONFIG_BYTES = 2**20
TASK_SETS = ("starter", "cruxeval", *EDITIONS)
SECTIONS = {field.name: field.type for field in fields(Settings) if is_dataclass(field.type)}


class Layers:
    """Collects layers of settings for some sections, each a dataclass. The section "" holds those without a prefix."""

    def __init__(self, sections: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        set_parsing_settings(docstring_parse_attribute_docstrings=True)
        self._sections = sections
        self._parser = ArgumentParser(exit_on_error=False, usage=SUPPRESS, add_help=False, allow_abbrev=False)
        for section, kind in sections.items():
            self._parser.add_class_arguments(kind, section or None, skip=set() if section else set(sections))
        self._parser.set_defaults(dict(defaults))
        self._values = self._parser.get_defaults()

    def help(self) -> str:
        for action in self._parser._actions:  # the parser would also offer a file for each section
            action.help = SUPPRESS if action.dest in self._sections else action.help
        return self._parser.format_help()

    def copy(self) -> Self:
        """To go on from these layers in several ways."""
        twin = copy.copy(self)
        twin._values = self._values.clone()
        return twin

    def value(self, key: str) -> Any:
        return self._values[key]

    def section(self, name: str) -> Any:
        values = self._values.get(name) if name else self._values
        with reported(name) if name else nullcontext():
            return self._sections[name](**(values.as_dict() if values else {}))

    def add_file(self, path: Path) -> None:
        with reported(str(path)), path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
            require(len(content) <= MAX_CONFIG_BYTES, "a settings file may be at most 1 MiB")
            values = yaml.load(content, Strict) or {}
            require(isinstance(values, dict), "expected lines of the form 'setting: value'")
        self.add(values, str(path))

    def add_environment(self, prefix: str = "SPARRING_") -> None:
        known = {"SPARRING_" + key.replace(".", "__").upper(): key for key, _ in self._values.items()}
        for variable, value in sorted(os.environ.items()):
            if variable in known:
                self.add_flags([f"--{known[variable]}={value}"], variable)
            elif variable.startswith(prefix):  # one without a section may belong to something else
                require("__" not in variable, f"the environment variable {variable} names no setting")

    def add_flags(self, flags: Sequence[str], origin: str = "command line") -> None:
        with reported(origin):
            try:
                self._values = self._parser.parse_args(flags, namespace=self._values)
            except ArgumentError as error:
                if unknown := re.match(r"unrecognized arguments: --([\w.-]+)", str(error), re.IGNORECASE):
                    self._require_known(unknown[1], "--")
                raise
            self._check_values()

    def add(self, values: Mapping[str, Any], origin: str) -> None:
        with reported(origin):
            self._values = self._parser.parse_object(dict(self._flattened(values)), namespace=self._values)
            self._check_values()

    def _flattened(self, values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """By dotted names. A section with nothing under it changes nothing."""
        for name, value in values.items():
            key = f"{prefix}{name}"
            if key and (key == "seats" or key in self._sections):
                require(value is None or isinstance(value, Mapping), f"{key} is a section; put its settings under it")
                yield from self._flattened(value or {}, f"{key}.")
            else:
                self._require_known(key)
                yield key, value

    def _require_known(self, key: str, dashes: str = "") -> None:
        if key not in self._values:
            known = list(self._values.keys())
            near = [name for name in known if name.endswith(f".{key}")] or get_close_matches(key, known, 3, 0.8)
            hint = f"; did you mean {' or '.join(dashes + name for name in near[:3])}?" if near else ""
            raise UsageError(f"there is no setting {dashes}{key}{hint}")

    def _check_values(self) -> None:
        """The parser lets null stand for any type, and infinity for a number."""
        for key, value in self._values.items():
            section, _, name = key.rpartition(".")
            require(name != "__path__", f"{section} is a section; give a file of settings with --config")
            require(not isinstance(value, float) or math.isfinite(value), f"{key} must be a finite number")
            if value is None:
                hint = get_type_hints(self._sections[section]).get(name)
                require(NoneType in get_args(hint), f"{key} needs a value")


class Configuration(Layers):
    """All settings of one game."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._game = game = find_game(name)
        sections = {"": Settings, "game": game, **{f"seats.{n}": type(s) for n, s in game.seats.items()}, **SECTIONS}
        seats = {f"seats.{n}.{key}": value for n, seat in game.seats.items() for key, value in asdict(seat).items()}
        super().__init__(sections, {**seats, **game.defaults})

    def presets(self) -> list[str]:
        folder = PRESETS / self._name
        return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir()) if folder.is_dir() else []

    def help(self) -> str:
        return f"\nPresets: {', '.join(self.presets()) or 'none'}. The defaults below are for a GPU.\n{super().help()}"

    def add_preset(self, preset: str) -> None:
        advice = f"it has: {', '.join(self.presets()) or 'none'}, and without one its defaults are for a GPU"
        require(preset in self.presets(), f"{self._name} has no preset {preset!r}; {advice}")
        self.add(yaml.safe_load((PRESETS / self._name / f"{preset}.yaml").read_bytes()), f"preset {preset}")

    def add_arguments(self, settings: Mapping[str, Any], flags: Sequence[str]) -> None:
        """Keyword arguments of the Python API, where the game's section is `rules`, and then flags."""
        named = {"game" if key == "rules" else key: value for key, value in settings.items()}
        self.add({k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in named.items()}, "arguments")
        self.add_flags(flags)

    def experiment(self) -> Experiment:
        sections = {name: self.section(name) for name in self._sections if name}
        values = {field.name: sections.get(field.name, self._values[field.name]) for field in fields(Settings)}
        settings = Settings(**values)
        # Resolved now, so that a resumed run means the same from any directory and with any --steps.
        learn = replace(settings.learn, horizon=settings.learn.horizon or settings.steps or None)
        settings = replace(settings, learn=learn, model=located(settings.model))
        unnamed = self._name in BUILT_IN and settings.tasks not in TASK_SETS  # another game has its own names
        settings = replace(settings, tasks=located(settings.tasks, any_word=unnamed))
        settings = replace(settings, store=settings.store and str(home_expanded(settings.store).absolute()))
        python = settings.sandbox.python
        settings = replace(settings, sandbox=replace(settings.sandbox, python=python and located(python)))
        seats = {name: sections[f"seats.{name}"] for name in self._game.seats}
        seats = {name: with_located_models(seat) for name, seat in seats.items()}
        return Experiment(portable_name(self._name), sections["game"], sections["game"].seating(seats), settings)


def sandbox_settings(
    defaults: SandboxSettings, values: Mapping[str, Any] | None = None, flags: Sequence[str] = ()
) -> SandboxSettings:
    """For a command that has no other settings."""
    layers = Layers({"sandbox": SandboxSettings}, {f"sandbox.{key}": v for key, v in asdict(defaults).items()})
    layers.add_environment("SPARRING_SANDBOX__")
    layers.add({"sandbox": values}, "arguments")
    layers.add_flags(flags)
    settings: SandboxSettings = layers.section("sandbox")
    return settings


class Strict(yaml.SafeLoader):
    """Refuses a repeated key, where plain YAML would silently drop the first value or section."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            require(str(key.value) not in seen, f"line {key.start_mark.line + 1} repeats the key '{key.value}'")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def located(name: str, any_word: bool = False) -> str:
    """A path made absolute, or a name left as it is. Without `any_word`, a bare word must be a model's folder."""
    path = home_expanded(name)
    proof = path if any_word or os.sep in name or "." in name else path / "config.json"
    return str(path.absolute()) if os.path.lexists(proof) else name


def with_located_models(seat: Seat) -> Seat:
    if seat.server:
        return replace(seat, tokenizer=seat.tokenizer and located(seat.tokenizer))
    return replace(seat, model=seat.model and located(seat.model))


@contextmanager
def reported(origin: str) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, UsageError, yaml.YAMLError) as error:
        raise UsageError(f"{origin}: {error}") from error
    except OSError as error:
        raise UsageError(f"{origin}: {error.strerror}") from error
