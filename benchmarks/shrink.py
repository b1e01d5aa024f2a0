"""Bytes and seconds of `shrink` beside python-minifier alone, on the right programs of a folder or zip."""

import argparse
import json
from dataclasses import replace
from time import perf_counter

from rich.console import Console
from rich.table import Table

from sparring.judge.golf import CONTEST, Entry, judge_golf
from sparring.judge.shrink import shrink
from sparring.judge.shrink.printing import minified
from sparring.sandbox import Sandbox
from sparring.tasks.grids import read_grid_tasks
from sparring.tasks.submission import read_solutions


def minifier_alone(sandbox: Sandbox, entry: Entry) -> int:
    """The peer gets the same safety net: where its result is wrong or longer, the original counts."""
    try:
        source = minified(entry.source.decode("utf-8-sig")).encode()
    except UnicodeDecodeError:  # packed already
        return len(entry.source)
    [verdict] = sandbox.map(judge_golf, [replace(entry, source=source)])
    return min(len(source), len(entry.source)) if verdict.passed else len(entry.source)


def measure(sandbox: Sandbox, name: str, entry: Entry, effort: int) -> dict | None:
    started = perf_counter()
    [(source, verdict)] = shrink(sandbox, [entry], effort)
    seconds = perf_counter() - started
    if not verdict.passed:
        return None
    peer_bytes = minifier_alone(sandbox, entry)
    return {
        "workload": name,
        "original_bytes": len(entry.source),
        "peer_bytes": peer_bytes,
        "bytes": len(source),
        "packed": int(source.startswith(b"#coding:L1\nimport zlib")),
        "peer_seconds": perf_counter() - started - seconds,
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solutions", help="a folder or zip of programs")
    parser.add_argument("tasks", help="the contest's zip, a folder of tasks, or a built-in set")
    parser.add_argument("--effort", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    tasks, rows = read_grid_tasks(options.tasks), []
    with Sandbox(CONTEST) as sandbox:
        for name, source in read_solutions(options.solutions, tasks).items():
            if name in tasks and (row := measure(sandbox, name, Entry(source, tasks[name].pairs), options.effort)):
                rows.append(row)
                Console(stderr=True).print(f"{name}: {row['bytes']} bytes in {row['seconds']:.1f} s")
            else:
                Console(stderr=True).print(f"{name} is left out: it is wrong or has no task")
    if not rows:
        parser.error("none of the programs is right")
    rows.append({key: "total" if key == "workload" else sum(row[key] for row in rows) for key in rows[0]})
    rows = [row | {"ratio": row["peer_seconds"] / row["seconds"]} for row in rows]
    table = Table(*(key.replace("_", " ") for key in rows[0]), box=None)
    for row in rows:
        table.add_row(*(f"{value:.2f}" if isinstance(value, float) else str(value) for value in row.values()))
    if options.json:
        print(*map(json.dumps, rows), sep="\n")
    else:
        Console().print(table)


if __name__ == "__main__":
    main()
