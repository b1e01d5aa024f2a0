"""`doctor`: what this machine offers, which layers of the sandbox are active, and whether they hold."""

import platform
from collections.abc import Iterable, Iterator
from importlib import metadata
from time import perf_counter
from typing import Any

from sparring.sandbox import Job, Sandbox, SandboxSettings
from sparring.sandbox.selftest import trials

TIMED_PROGRAMS = 100


def examine(settings: SandboxSettings) -> Iterator[dict[str, Any]]:
    """Findings, each with a `kind`, a `name` and a `value`. Raises `SandboxError` after the layers if they fail."""

    def findings(kind: str, values: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"kind": kind, "name": name, "value": value} for name, value in values.items()]

    versions = {name: _version(name) for name in ("sparring", "torch", "transformers")}
    yield from findings("system", {"platform": platform.platform(), "Python": platform.python_version(), **versions})
    sandbox = Sandbox(settings)
    yield from findings("layer", sandbox.layers)
    with sandbox:
        endings = {f"a program that {what}": ending.value for what, (_, ending) in trials(settings).items()}
        yield from findings("self-test", endings)  # entering the sandbox has seen each of them
        started = perf_counter()
        sandbox.run([Job("")] * TIMED_PROGRAMS)
        rate = round(TIMED_PROGRAMS / (perf_counter() - started))
    limits = {name: getattr(settings, name) for name in ("cpu_seconds", "memory_mb", "output_kb")}
    chosen = {"python": sandbox.python, "workers": sandbox.workers}
    yield from findings("sandbox", {**limits, **chosen, "empty programs a second": rate})


def show_findings(findings: Iterable[dict[str, Any]]) -> None:
    heading = None
    for finding in findings:
        if finding["kind"] != heading:
            print(heading := finding["kind"])
        value = finding["value"]
        print(f"  {finding['name']:<38}{('active' if value else 'not active') if isinstance(value, bool) else value}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
