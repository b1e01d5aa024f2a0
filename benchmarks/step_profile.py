"""Where the time of a training step goes, beside the least that the machine allows.

A pass through a model takes at least its matrix products over the measured matrix rate, and at least its weights over
the measured bandwidth. Attention, LoRA and the judge count as free. The operators come from a further, profiled step.
"""

import argparse
import json
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from torch.profiler import ProfilerActivity, profile
from train_step import apart, clock
from workloads import COMPRESS, WORKLOADS, compress_trainer, make_trainer

from sparring.api import prepare_torch
from sparring.judge.python import Judge
from sparring.learn.learner import Learner
from sparring.model import policy
from sparring.model.decoding import SharedDecoding
from sparring.model.memory import peak_memory_gib
from sparring.model.sampler import Sampler
from sparring.rollout.driver import Driver
from sparring.sandbox import Sandbox, SandboxSettings

PHASES = {
    "merge": (policy, "overwrite"),
    "prefill": (SharedDecoding, "start"),
    "decode": (SharedDecoding, "advance"),
    "judge": (Driver, "_run"),
    "learn": (Learner, "update"),
}


def ceilings(device, dtype):
    """Bytes and operations a second, at their best."""

    def seconds(work):
        times = [clock(device)]
        for _ in range(10):
            work()
            times.append(clock(device))
        return min(map(float.__sub__, times[1:], times))

    side = 8192 if device == "cuda" else 1536
    block, square = torch.ones(2**28, device=device), torch.randn(side, side, device=device, dtype=dtype)
    return block.nbytes / seconds(block.sum), 2 * side**3 / seconds(lambda: square @ square)


class Floors(Counter):
    def __init__(self, hardware):
        self.itemsize = hardware.dtype.itemsize
        self.bandwidth, self.rate = ceilings(hardware.device.type, hardware.dtype)

    def forward(self, config, tokens, predictions):
        heads = config.num_attention_heads + config.num_key_value_heads
        block = 2 * heads * config.hidden_size // config.num_attention_heads + 3 * config.intermediate_size
        body, head = config.hidden_size * block * config.num_hidden_layers, config.hidden_size * config.vocab_size
        return max(self.itemsize * (body + head) / self.bandwidth, 2 * (body * tokens + head * predictions) / self.rate)

    def sampled(self, samples, sampler, requests, _):
        config, prompts = sampler.network.config, {request.prompt for request in requests}
        self["prefill"] += self.forward(config, tree_tokens(prompts), len(prompts)) if prompts else 0
        for column in range(1, max((len(sample.ids) for sample in samples), default=0)):
            running = sum(len(sample.ids) > column for sample in samples)
            self["decode"] += self.forward(config, running, running)
            self["decode steps"] += 1

    def learned(self, _, learner, batch, *others):
        rows = {trajectory.row for trajectory in batch if trajectory.advantage}
        tokens = tree_tokens({row.prompt for row in rows}) + sum(len(row.completion) - 1 for row in rows)
        self["learn"] += 2 * self.forward(learner.policy.network.config, tokens, sum(len(r.completion) for r in rows))


def tree_tokens(prompts):
    return len({prompt[: end + 1] for prompt in prompts for end in range(len(prompt))})


def timed_steps(trainer, steps, device):
    """Each phase waits for the GPU at its end, so their sum is a little above the time of an undisturbed step."""
    spent, floors, calls = Counter(), Floors(trainer.policy.network.hardware), []

    def watch(owner, name, after):
        def call(*arguments, method=getattr(owner, name)):  # noqa: B008
            started = clock(device)
            result = method(*arguments)
            after(clock(device) - started, result, arguments)
            return result

        stack.enter_context(patch.object(owner, name, call))

    with ExitStack() as stack:
        for phase, place in PHASES.items():
            watch(*place, lambda seconds, *_, phase=phase: spent.update({phase: seconds}))
        for *place, count in ((Sampler, "sample", floors.sampled), (Learner, "update", floors.learned)):
            watch(*place, lambda _, result, arguments, count=count: calls.append(partial(count, result, *arguments)))
        whole = sum(trainer.step(step)[0]["seconds"] for step in steps)
    for count in calls:
        count()
    columns = floors.pop("decode steps")
    for part, seconds in (dict(spent) | {"other": whole - spent.total(), "whole step": whole}).items():
        least = floors.total() if part == "whole step" else floors[part]
        yield {"part": part, "ms": 1e3 * seconds / len(steps), "floor_ms": 1e3 * least / len(steps)}
    yield {
        "part": "one decode step",
        "ms": 1e3 * spent["decode"] / columns,
        "floor_ms": 1e3 * floors["decode"] / columns,
    }
    yield {"part": "ceilings", "gb_per_s": floors.bandwidth / 1e9, "gflop_per_s": floors.rate / 1e9}


def operators(trainer, step, device, top):
    """Kernels on a GPU, and operators without their children on a CPU."""
    with profile(activities=[ProfilerActivity.CUDA if device == "cuda" else ProfilerActivity.CPU]) as profiler:
        trainer.step(step)
    own = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
    for event in sorted(profiler.key_averages(), key=lambda event: -getattr(event, own))[:top]:
        yield {"part": event.key[:110], "ms": getattr(event, own) / 1e3, "calls": event.count}


def examine(name, folder, options):
    hardware = {"precision": options.precision, "kernels": options.kernels}
    with Sandbox(SandboxSettings()) as sandbox:
        if name in COMPRESS:
            device, shapes, flags = COMPRESS[name]
            models = [apart(shape.save, folder / str(number)) for number, shape in enumerate(shapes)]
            flags = [*flags, *(f"--hardware.{key}={value}" for key, value in (hardware | {"device": device}).items())]
            trainer = compress_trainer(*models, Judge(sandbox), *flags)
        else:
            device = WORKLOADS[name].device
            trainer = make_trainer(WORKLOADS[name], apart(WORKLOADS[name].shape.save, folder), **hardware)
        for step in range(1, 3 if device == "cuda" else 2):
            trainer.step(step)
        rows = [{"part": "peak memory", "gib": peak_memory_gib(trainer.policy.network.hardware)}]
        rows += timed_steps(trainer, range(3, 3 + options.steps), device)
        return rows + list(operators(trainer, 100, device, options.top) if options.top else ())


def show(row):
    numbers = "  ".join(f"{key} {value:<8.4g}" for key, value in row.items() if key not in ("workload", "part"))
    return f"{row['workload']:13} {numbers:46} {row['part']}"


def main():
    devices = {name: w.device for name, w in WORKLOADS.items()} | {name: c[0] for name, c in COMPRESS.items()}
    names = [name for name, device in devices.items() if device == ("cuda" if torch.cuda.is_available() else "cpu")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--steps", type=int, default=3, help="timed steps; their mean counts")
    parser.add_argument("--top", type=int, default=0, help="also list this many operators")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--kernels", action="store_true", help="run with the Triton kernels")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    options = parser.parse_args()
    prepare_torch()  # for the processes that follow
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            for row in apart(examine, name, Path(folder), options):
                print((json.dumps if options.json else show)({"workload": name, **row}), flush=True)


if __name__ == "__main__":
    main()
