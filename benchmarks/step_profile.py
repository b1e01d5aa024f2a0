"""Where the time of a GPU training step goes, beside the least that the card allows.

A phase's floor is its matrix products over the measured matrix rate or, for decoding, the weights over the measured
bandwidth. Attention is left out of both. The GPU's busy time comes from a further step, under torch's profiler.
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

import torch
from torch.profiler import ProfilerActivity, profile
from train_step import clock
from workloads import WORKLOADS, make_trainer

from sparring.learn.learner import Learner
from sparring.model.decoding import SharedDecoding
from sparring.model.policy import Policy

PHASES = {
    "merge": (Policy, "_refresh"),
    "prefill": (SharedDecoding, "start"),
    "decode": (SharedDecoding, "advance"),
    "learn": (Learner, "update"),
}


def ceilings():
    """Bytes and bf16 operations a second."""

    def seconds(work):
        work()
        started = clock("cuda")
        for _ in range(10):
            work()
        return (clock("cuda") - started) / 10

    block, square = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in ([2**28], [8192, 8192]))
    return 2 * block.nbytes / seconds(block.clone), 2 * 8192**3 / seconds(lambda: square @ square)


def floors(trainer, rollout, decode_steps):
    bandwidth, rate = ceilings()
    model = trainer.policy.sampler.network.model
    weights, head = sum(w.numel() for w in model.parameters()), model.get_output_embeddings().weight.numel()
    turns = [episode.turns[0].completion.tokens for episode in rollout.episodes]
    read, written = sum(map(len, {turn.prompt for turn in turns})), sum(len(turn.completion) for turn in turns)
    return {
        "merge": 4 * (weights - head) / bandwidth,
        "prefill": 2 * (weights - head) * read / rate,
        "decode": decode_steps * 2 * weights / bandwidth,
        "learn": 4 * ((weights - head) * read + weights * written) / rate,
    }


def timed_step(trainer, step):
    """Each phase waits for the GPU at its end, so their sum is a little above the time of an undisturbed step."""
    spent = Counter()

    def timed(phase, method):
        def call(*arguments):
            started = clock("cuda")
            result = method(*arguments)
            spent[phase] += clock("cuda") - started
            spent["decode steps"] += arguments[2] if phase == "decode" else 0
            return result

        return call

    for phase, (owner, name) in PHASES.items():
        patch.object(owner, name, timed(phase, getattr(owner, name))).start()
    metrics, rollout = trainer.step(step)
    patch.stopall()
    spent["other"] = metrics["seconds"] - sum(spent[phase] for phase in PHASES)
    return spent, rollout


def kernel_seconds(trainer, step):
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        trainer.step(step)
    launches = defaultdict(list)
    for event in profiler.profiler.kineto_results.events():
        if event.device_type() == torch.autograd.DeviceType.CUDA:
            launches[event.name()].append(event.duration_ns() / 1e9)
    return sorted(launches.items(), key=lambda item: -sum(item[1]))


def examine(name, model, top, **hardware):
    trainer = make_trainer(WORKLOADS[name], model, precision="bf16", **hardware)
    for step in (1, 2):
        trainer.step(step)
    steps = [timed_step(trainer, step) for step in (3, 4, 5)]
    spent = {phase: fmean(times[phase] for times, _ in steps) for phase in [*PHASES, "other", "decode steps"]}
    least = floors(trainer, steps[-1][1], count := spent.pop("decode steps"))
    for phase, seconds in spent.items():
        yield {"part": phase, "ms": 1e3 * seconds, "floor_ms": 1e3 * least.get(phase, 0)}
    yield {"part": "one decode step", "ms": 1e3 * spent["decode"] / count, "floor_ms": 1e3 * least["decode"] / count}
    launches = kernel_seconds(trainer, 6)
    yield {"part": "all kernels", "ms": 1e3 * sum(sum(seconds) for _, seconds in launches)}
    for kernel, seconds in launches[:top]:
        yield {"part": kernel[:110], "ms": 1e3 * sum(seconds), "launches": len(seconds), "us": 1e6 * median(seconds)}


def show(row):
    numbers = "  ".join(f"{key} {value:<8.4g}" for key, value in row.items() if key not in ("workload", "part"))
    return f"{row['workload']:7} {numbers:46} {row['part']}"


def main():
    names = [name for name, workload in WORKLOADS.items() if workload.device == "cuda"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--top", type=int, default=10, help="how many kernels to list")
    parser.add_argument("--kernels", action="store_true", help="run with the Triton kernels")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            for row in examine(name, WORKLOADS[name].shape.save(Path(folder)), options.top, kernels=options.kernels):
                print((json.dumps if options.json else show)({"workload": name, **row}), flush=True)


if __name__ == "__main__":
    main()
