"""Times every command, start-up included, on a small input and on one ten times as large.

The model is random and very thin, so what shows is Sparring's own cost: a command that grows faster than its input, or
starts slowly. The model's cost is in step_profile.py. With --api, the same work is done by the Python
functions, all in one process that has imported torch and transformers.
"""

import argparse
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress
from functools import partial
from importlib import import_module, resources
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter
from urllib.request import Request, urlopen

from train_step import apart
from workloads import Shape

import sparring
from sparring.api import prepare_torch
from sparring.games import BUILT_IN, find_game
from sparring.tasks.starter_grids import starter_tasks

THIN = Shape("llama", 1024, 64, 2, 2, 1, 128)
KEY = "benchmark"
ENVIRONMENT = os.environ | {"HF_HUB_OFFLINE": "1", "SPARRING_API_KEY": KEY}


def start(words):
    command = [sys.executable, "-m", "sparring", *words.split()]
    return subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def command(words, status=0):
    with start(words) as process:
        log = process.stderr.read()
    if process.returncode != status:
        raise RuntimeError(f"sparring {words}\n{log}")


def by_command(name, source, **options):
    flags = (f"--{key}={value}" for key, value in options.items())
    command(" ".join([name.replace("evaluate", "eval").replace("_", " "), source, *flags]))


def by_function(name, source, **options):
    with redirect_stderr(io.StringIO()):
        getattr(sparring, name)(source, **options)


def training(call, game, algorithm, tasks, steps, out):
    options = {f"seats.{name}.max_tokens": 16 for name in find_game(game).seats}
    options |= {"compress": {"seats.decoder.model": "model"}, "predict": {"game.max_output": 14}}.get(game, {})
    options |= {"rollout.tasks": tasks, "rollout.group_size": 8, "eval.limit": 8, "warm_start.steps": 0}
    return call("train", game, model="model", tasks="starter", algorithm=algorithm, steps=steps, out=out, **options)


def serve(run, requests):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def ask(number):
        body = json.dumps({"messages": [{"role": "user", "content": str(number)}], "max_tokens": 16}).encode()
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        return urlopen(Request(f"http://127.0.0.1:{port}/v1/chat/completions", body, headers)).read()

    with start(f"serve {run} --port={port} --rate=100000") as process, ThreadPoolExecutor(32) as clients:
        try:
            while process.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            list(clients.map(ask, range(requests)))
        finally:
            process.terminate()


def write_inputs(scale):
    tasks = map(json.loads, (resources.files("sparring.tasks") / "starter.jsonl").read_text().splitlines())
    rows = enumerate(islice(cycle(tasks), 500 * scale))
    samples = ({"task_id": task["task_id"], "solution": f"{task['code']}\nnumber = {n}"} for n, task in rows)
    Path(f"samples{scale}.jsonl").write_text("\n".join(map(json.dumps, samples)))
    for name, count in (("judged", 98), ("shrunk", 10)):
        Path(f"{name}{scale}").mkdir()
        for task in islice(starter_tasks().values(), count * scale):
            Path(f"{name}{scale}", f"{task.id}.py").write_text(task.references[0])


def workloads(scale, api):
    """Name, size, and the work."""
    call = partial(partial, by_function if api else by_command)
    if scale == 1 and not api:
        yield "--help", "", partial(command, "--help")
        yield "train --help", "", partial(command, "train compress --help")
        yield "a wrong setting", "", partial(command, "train compress --learn.clip=-1", status=2)
        yield "doctor", "", partial(command, "doctor")
    for game in BUILT_IN:
        for algorithm in ("grpo", "ppo", "spiral"):
            work = training(call, game, algorithm, 16 * scale, 2, f"{game}-{algorithm}{scale}")
            yield f"train {game} {algorithm}", f"2 steps of {128 * scale} episodes", work
    run, steps, starter = f"long{scale}", 100 * scale, partial(call, tasks="starter")
    yield "train, long", f"{steps} steps", training(call, "compress", "ppo", 2, steps, run)
    yield "resume", f"one step after {steps}", call("resume", run, steps=steps + 1)
    yield "report", f"{steps} steps", call("report", run)
    yield "export", f"{steps} steps", call("export", run, out=f"adapter{scale}")
    yield "eval", f"{8 * scale} samples a task", call("evaluate", run, samples=8 * scale)
    if not api:  # the function runs until it is interrupted
        yield "serve", f"{100 * scale} requests", partial(serve, run, 100 * scale)
    yield "judge python", f"{500 * scale} samples", starter("judge_python", f"samples{scale}.jsonl")
    yield "judge golf", f"{98 * scale} programs", starter("judge_golf", f"judged{scale}")
    yield "shrink", f"{10 * scale} programs", starter("shrink", f"shrunk{scale}", out=f"shrunk{scale}.zip")
    yield "solve", f"{20 * scale} tasks", call("solve", f"golf-ppo{scale}", limit=20 * scale, out=f"solved{scale}.zip")


def memory_growth(run):
    """From a fifth of the run to its end."""
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    peaks = [row["memory_gib"] for row in rows if row["kind"] == "train"]
    return 1024 * (peaks[-1] - peaks[len(peaks) // 5])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", nargs="+", default=[], help="leave out the commands whose name holds one of these")
    parser.add_argument("--api", action="store_true", help="call the Python functions, and not the commands")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    options = parser.parse_args()
    if options.api:
        os.environ["HF_HUB_OFFLINE"] = "1"
        prepare_torch()
        import_module("sparring.workflows.trainer")
    with tempfile.TemporaryDirectory() as folder:
        apart(THIN.save, Path(folder, "model"))
        os.chdir(folder)
        for scale in (1, 10):
            write_inputs(scale)
            for name, size, work in workloads(scale, options.api):
                if any(word in name for word in options.skip):
                    continue
                started = perf_counter()
                work()
                row = {"workload": name, "size": size, "seconds": perf_counter() - started}
                row |= (
                    {"growth_mib": memory_growth(f"long{scale}")} if name == "train, long" and not options.api else {}
                )
                line = f"{name:24} {size:28} {row['seconds']:7.2f} s"
                line += f", memory {row['growth_mib']:+.0f} MiB" if "growth_mib" in row else ""
                print(json.dumps(row) if options.json else line, flush=True)


if __name__ == "__main__":
    main()
