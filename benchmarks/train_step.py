"""Times Sparring's training step beside TRL's GRPO step, with peak memory.

Both get the same model, prompts, lengths and LoRA, in bf16. TRL is tried in several settings, with vLLM too where
that is installed, and its fastest counts. Every trial has a process of its own. Needs `pip install ".[bench]"`.
"""

import argparse
import json
import os
import random
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median
from time import perf_counter

from rich.console import Console
from rich.table import Table
from workloads import ALPHA, LEARNING_RATE, RANK, WORKLOADS, make_trainer

from sparring.api import prepare_torch

TRL_SETTINGS = {  # rows in a micro-batch, and "c" to generate by continuous batching or "v" with vLLM
    "cpu": ["4", "8", "16", "32", "8c", "8v", "32v"],
    "cuda": ["8", "64", "8c", "32c", "64c", "8v", "64v"],
}


def clock(device):
    import torch

    if device == "cuda":
        torch.cuda.synchronize()
    return perf_counter()


def sparring_steps(workload, model, steps, gpu_buckets=False, **hardware):
    from sparring.model.graphs import GPU_BUCKETS

    import_module("sparring.workflows.trainer")  # start-up counts from loading the model
    started = perf_counter()
    trainer = make_trainer(workload, model, precision="bf16", **hardware)
    if gpu_buckets:
        trainer.policy.sampler.buckets = GPU_BUCKETS
    ends, rows = [], []
    for step in range(1, steps + 2):
        rows.append(trainer.step(step)[0])
        ends.append(clock(workload.device))
    facts = {name: fmean(row[name] for row in rows) for name in ("prompt_tokens", "completion_tokens", "logprob_gap")}
    return ends, facts | {"start_seconds": ends[0] - started, "total_seconds": ends[-1] - started}


def trl_steps(workload, model, steps, setting):
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from sparring.model.vllm import keep_to_this_machine

    micro_batch, continuous, vllm = int(setting.rstrip("cv")), setting.endswith("c"), setting.endswith("v")
    keep_to_this_machine()
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")
    ends, lengths, generating = [], [], []

    class Timed(GRPOTrainer):
        def _generate(self, *arguments):
            started = clock(workload.device)
            result = super()._generate(*arguments)
            generating.append(clock(workload.device) - started)
            return result

    class Stopwatch(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            ends.append(clock(workload.device))

    def lottery(completion_ids, **_):
        lengths.extend(map(len, completion_ids))
        return [random.random() for _ in completion_ids]

    torch.backends.cuda.enable_cudnn_sdp(False)
    config = GRPOConfig(
        output_dir=str(Path(model) / "trl"),
        model_init_kwargs={"dtype": torch.bfloat16},
        bf16=True,
        use_cpu=workload.device == "cpu",
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=workload.prompts * workload.samples // micro_batch,
        num_generations=workload.samples,
        max_completion_length=workload.completion_tokens,
        use_transformers_continuous_batching=continuous,
        transformers_continuous_batching_config={"use_cuda_graph": False, "max_memory_percent": 0.2},
        use_vllm=vllm,
        vllm_mode="colocate",
        vllm_max_model_length=workload.prompt_tokens + workload.completion_tokens,
        gradient_checkpointing=False,
        learning_rate=LEARNING_RATE,
        beta=0.0,
        max_steps=steps + 1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    prompts = workload.texts(8 * workload.prompts)
    trainer = Timed(
        model,
        reward_funcs=lottery,
        args=config,
        train_dataset=Dataset.from_dict({"prompt": prompts}),
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=ALPHA, target_modules="all-linear"),
        callbacks=[Stopwatch()],
    )
    trainer.train()
    return ends, {
        "prompt_tokens": len(trainer.processing_class.encode(prompts[0])),
        "completion_tokens": fmean(lengths),
        "other_seconds": median(b - a - spent for (a, b), spent in zip(pairwise(ends), generating[1:], strict=True)),
    }


def measure(contender, workload, *arguments):
    import torch

    from sparring.model.memory import keep_freed_memory

    if workload.device == "cpu" and contender is trl_steps:
        keep_freed_memory()  # as Sparring does for itself
    with redirect_stdout(sys.stderr):
        ends, facts = contender(workload, *arguments)
    for name in ("prompt_tokens", "completion_tokens"):
        # Now and then a random model writes its stop token.
        if not workload.ragged and not 0.95 < facts[name] / getattr(workload, name) <= 1:
            raise RuntimeError(f"{name} was {facts[name]}, not {getattr(workload, name)}")
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_reserved() if workload.device == "cuda" else resident
    # The first step, which warms up, has no earlier end to count from.
    return facts | {"seconds": median(end - start for start, end in pairwise(ends)), "peak_gib": peak / 2**30}


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def compare(workload, folder, options):
    model = apart(workload.shape.save, folder)
    hardware = {"micro_batch_tokens": options.micro_batch_tokens, "kernels": options.kernels}
    ours = apart(measure, partial(sparring_steps, **hardware), workload, model, options.steps)
    # TRL knows one stop token, and ragged completions need many.
    settings = [] if workload.ragged else TRL_SETTINGS[workload.device] if options.trl is None else options.trl
    settings = [setting for setting in settings if find_spec("vllm") or not setting.endswith("v")]
    peers = {}
    for setting in settings:
        try:
            peers[setting] = apart(measure, trl_steps, workload, model, options.trl_steps or options.steps, setting)
        except Exception as error:  # running out of memory in one setting must not end the comparison
            print(f"TRL failed with {setting}: {error!r}", file=sys.stderr)
    if not peers:
        return ours | {
            "peer_seconds": None,
            "ratio": None,
            "note": "no peer" if workload.ragged else "TRL ran in no setting",
        }
    best = min(peers, key=lambda setting: peers[setting]["seconds"])
    held = ours
    if ours["peak_gib"] > peers[best]["peak_gib"]:
        capped = partial(sparring_steps, **hardware, memory_gib=peers[best]["peak_gib"])
        held = apart(measure, capped, workload, model, options.steps)
    return ours | {
        "equal_memory_ratio": peers[best]["seconds"] / held["seconds"],
        "peer_seconds": peers[best]["seconds"],
        "ratio": peers[best]["seconds"] / ours["seconds"],
        "peer_peak_gib": peers[best]["peak_gib"],
        "peer_other_seconds": min(peer["other_seconds"] for peer in peers.values()),
        "peer_by_setting": peers,
        "note": f"TRL with {best}" + ("" if any(s.endswith("v") for s in peers) else "; vLLM was not tried"),
    }


def rehearse(workload, folder):
    """Without a GPU there is nothing to time, but the GPU's buckets and buffers can still be shown to work."""
    thin = workload.on_cpu()
    gap = apart(measure, sparring_steps, thin, apart(thin.shape.save, folder), 1, True)["logprob_gap"]
    note = "unmeasured: no GPU. Its buckets ran on the CPU, uncaptured, on a thin model"
    return {"seconds": None, "peer_seconds": None, "ratio": None, "logprob_gap": gap, "note": note}


def has_gpu():
    import torch

    return torch.cuda.is_available()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one to warm up; the median counts")
    parser.add_argument(
        "--trl", nargs="*", help="TRL's settings to try, such as 8, 64c (continuous batching) or 8v (vLLM)"
    )
    parser.add_argument("--trl-steps", type=int, help="TRL's timed steps, if fewer")
    parser.add_argument("--micro-batch-tokens", type=int, help="Sparring's, to trade speed for memory")
    parser.add_argument("--kernels", action="store_true", help="run Sparring with its Triton kernels")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    options = parser.parse_args()
    prepare_torch()  # for TRL too
    os.environ["HF_HUB_OFFLINE"] = "1"
    gpu = apart(has_gpu)

    columns = ["workload", "seconds", "peer_seconds", "ratio", "target", "peer_other_seconds", "equal_memory_ratio"]
    columns += ["peak_gib", "peer_peak_gib", "start_seconds", "total_seconds", "logprob_gap"]
    table = Table(*(column.replace("_", " ") for column in columns), "note")
    for name in options.workloads:
        workload = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            timed = gpu or workload.device == "cpu"
            result = compare(workload, Path(folder), options) if timed else rehearse(workload, Path(folder))
        row = {"workload": name, "target": workload.target, **result}
        if options.json:
            print(json.dumps(row), flush=True)
        table.add_row(name, *(f"{row[key]:.3g}" if row.get(key) else "" for key in columns[1:]), row["note"])
    if not options.json:
        Console().print(table)


if __name__ == "__main__":
    main()
