"""The part of `printout` that runs inside the sandbox: it runs a script that has nothing but itself to compute from.

This is a rule of play, and no defence: the sandbox is that. It is sent as code, and so imports nothing of Sparring.
"""

import builtins
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any, NoReturn

WITHHELD = {
    "builtins": ("id", "hash", "open", "eval", "exec", "compile", "getattr", "vars", "breakpoint"),
    "operator": ("attrgetter", "methodcaller"),
    "string": ("Formatter",),
}
"""These give an address or a file, or reach an attribute by a name that the source does not show."""


def run(source: str, modules: Collection[str]) -> None:
    refusals: list[PermissionError] = []

    def refuse(name: str) -> NoReturn:
        refusals.append(PermissionError(f"it uses {name}"))
        raise refusals[0]

    def withheld(name: str) -> Callable[..., NoReturn]:
        return lambda *arguments, **options: refuse(name)

    def public(module: ModuleType) -> ModuleType:
        """A copy without the modules that it has imported itself."""
        copy = ModuleType(module.__name__)
        for name, member in vars(module).items():
            if name in WITHHELD.get(module.__name__, ()):
                setattr(copy, name, withheld(name))
            elif isinstance(member, ModuleType):
                if member.__name__.startswith(f"{module.__name__}."):
                    setattr(copy, name, public(member))
            elif name in ("__all__", "__build_class__") or not name.startswith("_"):
                setattr(copy, name, member)
        return copy

    def load(name: str, *arguments: Any) -> ModuleType:
        if name.partition(".")[0] not in modules:
            refuse(name)
        return public(__import__(name, *arguments))

    names = vars(public(builtins)) | {"__import__": load}
    try:
        exec(compile(source, "<program>", "exec"), {"__name__": "__main__", "__builtins__": names})
    finally:
        if refusals:  # even if the script caught it, as real Python would not have raised it
            raise refusals[0]
