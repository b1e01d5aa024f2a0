"""Everything about the engine that only a GPU can show, on random weights of real shapes. Exits 1 if a check fails.

Each kernel is compared with plain PyTorch, and then the whole engine with the stock forward. Without a GPU the engine's
checks run on the CPU, on thin models, which tests only this script. For speed, run train_step.py.
"""

import argparse
import gc
import json
import re
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import torch
from kernel_checks import (
    DEVICE,
    decode_kernels,
    distance,
    draw_kernels,
    flash_attention,
    gate_kernel,
    norm_kernel,
    rotary_kernel,
    score_kernels,
)
from transformers import AutoModelForCausalLM
from workloads import (
    QWEN_05B,
    QWEN_3B,
    QWEN_7B,
    QWEN_15B,
    SMOLLM2_135M,
    WORKLOADS,
    Shape,
    compress_trainer,
    make_trainer,
)

import sparring
from sparring.judge.python import Judge
from sparring.learn.trajectory import Trajectory
from sparring.model.budget import GIB, OVERHEAD, Sizes
from sparring.model.draws import Sampling
from sparring.model.loading import load_frozen
from sparring.model.logprobs import score
from sparring.model.packing import Row
from sparring.model.sampler import Request
from sparring.sandbox import Sandbox, SandboxSettings


def worst(errors):
    return torch.tensor([float(error) for error in errors]).max().item()  # unlike Python's, this keeps a NaN


def checked_trainer(workload, model, **options):
    """A check must not pass because the engine quietly fell back to a slower path."""
    options = {"kernels": True} | options
    trainer = make_trainer(workload, model, **options)
    network, fast = trainer.policy.network, options.get("fast_path", True)
    kernels = fast and workload.device == "cuda" and options["kernels"]
    if (network.fast, network.fused, network.kernels) != (fast, fast, kernels):
        raise RuntimeError("the model is not on the path that this check is for")
    return trainer


def ragged_samples(trainer, sampler, sampling, seed, each=6):
    """Prompts of many lengths, and so many stop ids that rows finish, and are dropped, all along the way."""
    prompts = [trainer.policy.chat.encode(task.text)[: 5 + 23 * n] for n, task in enumerate(trainer.tasks[:7])]
    requests = [Request(prompt, seed + n) for n, prompt in enumerate(prompts * each)]
    sampler.stop_ids = frozenset(range(0, sampler.network.config.vocab_size, 30))
    samples = sampler.sample(requests, sampling)
    return [Row(request.prompt, sample.ids) for request, sample in zip(requests, samples, strict=True)], samples


@torch.no_grad()
def parity(workload, model, each=6, frozen=None, **hardware):
    """The gaps of sampler and learner to the stock forward. The second round replays the first one's graphs.

    With `frozen`, a frozen seat samples in that way, and must also keep to the tokens that it allows.
    """
    trainer = checked_trainer(workload, model, precision="fp32", **hardware)
    network = trainer.policy.network
    sampler = load_frozen(model, network.hardware)[0] if frozen else trainer.policy.sampler
    sampling = frozen or Sampling(96, temperature=0.7)
    temperature, top_k = sampling.temperature or 1, sampling.top_k if sampling.temperature else 1
    stock = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).to(workload.device)
    for seed in (0, 100):
        rows, samples = ragged_samples(trainer, sampler, sampling, seed, each)
        for row, sample, learned in zip(rows, samples, score(network, rows, temperature), strict=True):
            logits = stock(torch.tensor([row.prompt + row.completion], device=workload.device)).logits[0]
            distribution = (logits[len(row.prompt) - 1 : -1] / temperature).log_softmax(-1)
            expected = distribution[range(len(learned)), row.completion]
            yield from ((other - expected).abs().max() for other in (learned, learned.new_tensor(sample.logprobs)))
            if frozen:
                best = distribution.topk(top_k or distribution.shape[1]).values
                likelier = (best.softmax(1) * (best > expected[:, None] + 1e-4)).sum(1)
                yield from ((best[:, -1] - expected).max(), (likelier - sampling.top_p).max())


def gradient(workload, model, precision, **options):
    """The learner's gradient, entropy included, against that of the plain path in fp32."""
    gradients, batch = [], []
    for hardware in ({"precision": "fp32", "fast_path": False}, {"precision": precision}):
        trainer = checked_trainer(workload, model, **options, **hardware)
        policy, learner = trainer.policy, trainer.learner
        torch.manual_seed(0)
        for weight in policy.weights.values():
            weight.data += 0.005 * torch.randn_like(weight)
        policy.changed()
        if not batch:
            pairs = enumerate(zip(*ragged_samples(trainer, policy.sampler, Sampling(48, 0.7), 0, 3), strict=True))
            batch = [Trajectory(row, sample.logprobs, 0.7, n % 4 - 1.5) for n, (row, sample) in pairs]
        learner.settings = replace(learner.settings, entropy_bonus=0.5, clip=10)
        learner.accumulate(batch)
        gradients.append(torch.cat([weight.grad.flatten() for weight in policy.weights.values()]))
    yield distance(*reversed(gradients))


def gap_after_updates(workload, model, learning_rate=1e-3, precision="bf16", **options):
    """The sampler must follow the learner through large updates."""
    trainer = checked_trainer(workload, model, precision=precision, **options)
    trainer.learner.settings = replace(trainer.learner.settings, learning_rate=learning_rate)
    return (trainer.step(step)[0]["logprob_gap"] for step in range(1, 4))


def whole_game(game, workload, model, *flags):
    """A game as a user runs it, with its sandbox, validation and checkpoints: two steps, and a third after resuming."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        flags = ["--hardware.kernels=true", *(flag.format(model=model) for flag in flags)]
        preset = "gpu" if game in ("execute", "predict", "tictactoe") else None
        run = sparring.train(game, preset=preset, out=folder, flags=flags, model=model, steps=2, eval={"limit": 8})
        sparring.resume(run, steps=3)
        rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        return [row["logprob_gap"] for row in rows if row["kind"] == "train"]


def within_budget(decoder, workload, model, gib, *flags):
    """The peak of two default steps of `compress`, with the context, over the budget. Halving a batch is a miss."""
    with tempfile.TemporaryDirectory() as folder, Sandbox(SandboxSettings()) as sandbox:
        frozen = decoder.save(Path(folder))
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        try:
            trainer = compress_trainer(model, frozen, Judge(sandbox), f"--hardware.memory_gib={gib}", *flags)
            with patch.object(Sizes, "shrink", side_effect=RuntimeError("the plan was too large")):
                for step in (1, 2):
                    trainer.step(step)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    yield (torch.cuda.max_memory_reserved() + OVERHEAD) / GIB / gib


def memory_check(encoder, decoder, gib, *flags):
    return encoder, lambda workload, model: within_budget(decoder, workload, model, gib, *flags), 1


def game_check(game, *flags):
    return THIN_15B, lambda workload, model: whole_game(game, workload, model, *flags), 0.05


THIN_05B, THIN_15B, THIN_SMOL = (replace(s, num_hidden_layers=3) for s in (QWEN_05B, QWEN_15B, SMOLLM2_135M))
THIN_QWEN3 = Shape("qwen3", 8192, 1024, 3, 16, 8, 3072)
CHECKS = {  # the model's shape, the check, and the limit of every error that it yields
    "fp32 parity": (QWEN_05B, parity, 1e-4),
    "fp32 parity without graphs": (QWEN_05B, partial(parity, cuda_graphs=False), 1e-4),
    "fp32 parity without kernels": (QWEN_05B, partial(parity, kernels=False), 1e-4),
    "fp32 parity on the plain path": (QWEN_05B, partial(parity, fast_path=False), 1e-4),
    "fp32 parity, SmolLM2, 20 rows a prompt": (THIN_SMOL, partial(parity, each=20), 1e-4),
    "fp32 parity, Qwen3": (THIN_QWEN3, parity, 1e-4),
    "fp32 parity, greedy, a row a prompt": (THIN_15B, partial(parity, each=1, frozen=Sampling(96, 0)), 1e-4),
    "fp32 parity, top-k and top-p": (THIN_05B, partial(parity, frozen=Sampling(96, 0.7, 20, 0.8)), 1e-4),
    "fp32 parity, top-p": (THIN_05B, partial(parity, frozen=Sampling(96, 0.7, None, 0.8)), 1e-4),
    "fp32 gradient": (THIN_05B, partial(gradient, precision="fp32"), 1e-4),
    "fp32 gradient of all weights, Qwen3": (THIN_QWEN3, partial(gradient, precision="fp32", method="full"), 1e-4),
    "bf16 gradient": (THIN_05B, partial(gradient, precision="bf16"), 0.05),
    "bf16 gradient without kernels": (THIN_05B, partial(gradient, precision="bf16", kernels=False), 0.05),
    "bf16 gradient of all weights, Qwen3": (THIN_QWEN3, partial(gradient, precision="bf16", method="full"), 0.05),
    "fp32 gradient, checkpointed": (THIN_05B, partial(gradient, precision="fp32", activation_checkpointing=True), 1e-4),
    "fp16 gap after updates": (THIN_05B, partial(gap_after_updates, precision="fp16", kernels=False), 0.05),
    "bf16 gap, optimiser offloaded": (THIN_05B, partial(gap_after_updates, offload_optimizer=True), 0.05),
    "bf16 gap after updates": (QWEN_05B, gap_after_updates, 0.05),
    "bf16 gap without kernels": (THIN_05B, partial(gap_after_updates, kernels=False), 0.05),
    "bf16 gap, all weights": (THIN_15B, partial(gap_after_updates, learning_rate=1e-4, method="full"), 0.05),
    "bf16 gap, PPO, SmolLM2": (THIN_SMOL, partial(gap_after_updates, algorithm="ppo"), 0.05),
}
if find_spec("bitsandbytes"):
    CHECKS["4-bit gap after updates"] = (QWEN_05B, partial(gap_after_updates, quantize="nf4"), 0.05)
    CHECKS["8-bit gap after updates"] = (QWEN_05B, partial(gap_after_updates, quantize="int8"), 0.05)
if torch.cuda.device_count() > 1:
    CHECKS["two GPUs, one for the decoder"] = game_check(
        "compress", "--tasks=starter", "--seats.decoder.model={model}", "--seats.decoder.device=cuda:1"
    )
    CHECKS["two GPUs, a spread policy"] = game_check("execute", "--tasks=starter", "--hardware.device=cuda:0,cuda:1")
if DEVICE.type == "cuda":
    CHECKS |= {
        "game compress": game_check("compress", "--tasks=starter", "--seats.decoder.model={model}"),
        "game golf": game_check("golf", "--tasks=starter"),
        "game execute": game_check("execute", "--tasks=starter"),
        "game predict, against a snapshot": game_check("predict", "--seats.predictor.player=snapshot"),
        "game tictactoe": game_check("tictactoe"),
        "memory, 0.5B + 1.5B in 8 GiB": memory_check(QWEN_05B, QWEN_15B, 8),
        "memory, 0.5B + 1.5B in 6 GiB, 4-bit": memory_check(
            QWEN_05B, QWEN_15B, 6, "--policy.quantize=nf4", "--seats.decoder.quantize=nf4"
        ),
        "memory, 3B + 7B in 24 GiB": memory_check(QWEN_3B, QWEN_7B, 24),
    }
    CHECKS["bf16 flash attention"] = (None, partial(flash_attention, torch.bfloat16), 1e-2)
    for check in (norm_kernel, gate_kernel, rotary_kernel, score_kernels, draw_kernels, decode_kernels):
        name = check.__name__.replace("_", " ")
        CHECKS[f"fp32 {name}"] = (None, partial(check, torch.float32), 1e-5)
        CHECKS[f"bf16 {name}"] = (None, partial(check, torch.bfloat16), 1e-5 if check is draw_kernels else 1e-2)


def workload_of(shape):
    workload = replace(WORKLOADS["short"], shape=shape)
    return workload if DEVICE.type == "cuda" else replace(workload.on_cpu(), prompts=2, completion_tokens=16)


def save(shape, folder):
    return workload_of(shape).shape.save(folder)


def run(name, models):
    shape, check, limit = CHECKS[name]
    started = perf_counter()
    try:
        value = worst(check(workload_of(shape), models[shape]) if shape else check())
    except Exception:
        traceback.print_exc()
        value = torch.nan
    gc.collect()
    torch.cuda.empty_cache()
    result = {"check": name, "device": DEVICE.type, "value": value, "limit": limit, "passed": value < limit}
    return result | {"seconds": perf_counter() - started}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the checks whose name holds this regular expression")
    parser.add_argument("--jobs", type=int, default=1, help="checks at once; each needs up to 24 GiB of the GPU")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    options = parser.parse_args()
    names = [name for name in CHECKS if re.search(options.only, name)]
    if not names:
        parser.error(f"no check is named like {options.only!r}")
    shapes = list({CHECKS[name][0] for name in names} - {None})
    failed = False
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        folders = [Path(folder, str(number)) for number in range(len(shapes))]
        models = dict(zip(shapes, pool.map(save, shapes, folders), strict=True))
        for finished in as_completed(pool.submit(run, name, models) for name in names):
            row = finished.result()
            verdict = "ok" if row["passed"] else "FAILED"
            line = f"{row['check']:40} {row['device']:5} {row['value']:9.2e} < {row['limit']:<7} {verdict}"
            print(json.dumps(row) if options.json else f"{line:75} {row['seconds']:4.0f} s", flush=True)
            failed |= not row["passed"]
    sys.exit(failed)


if __name__ == "__main__":
    main()
