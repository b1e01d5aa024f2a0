"""Everything about the engine that only a GPU can show, on random weights of a real shape. Exits 1 if a check fails.

Without a GPU the same checks run on the CPU, on a thin model, which tests only this script. For speed and memory
beside TRL, run train_step.py.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM
from workloads import WORKLOADS, make_trainer

from sparring.model.draws import Sampling
from sparring.model.logprobs import score
from sparring.model.packing import Row
from sparring.model.sampler import Request, Sampler


def ragged_samples(trainer, seed):
    """Prompts of many lengths, and so many stop ids that rows finish, and are dropped, all along the way."""
    prompts = [trainer.policy.chat.encode(task.text)[: 5 + 23 * n] for n, task in enumerate(trainer.tasks[:7])]
    requests = [Request(prompt, seed + n) for n, prompt in enumerate(prompts * 6)]
    sampler: Sampler = trainer.policy.sampler
    sampler.stop_ids = frozenset(range(0, sampler.network.config.vocab_size, 30))
    samples = sampler.sample(requests, Sampling(96, temperature=0.7))
    return [Row(request.prompt, sample.ids) for request, sample in zip(requests, samples, strict=True)], samples


@torch.no_grad()
def parity(workload, model, **hardware):
    """The worst gap of sampler and learner to the stock forward. The second round replays the first one's graphs."""
    trainer = make_trainer(workload, model, precision="fp32", **hardware)
    stock = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).to(workload.device)
    gaps = []
    for seed in (0, 100):
        rows, samples = ragged_samples(trainer, seed)
        for row, sample, learned in zip(rows, samples, score(trainer.policy.network, rows, 0.7), strict=True):
            logits = stock(torch.tensor([row.prompt + row.completion], device=workload.device)).logits[0]
            expected = (logits[len(row.prompt) - 1 : -1] / 0.7).log_softmax(-1)[range(len(learned)), row.completion]
            gaps += [(other - expected).abs().max().item() for other in (learned, learned.new_tensor(sample.logprobs))]
    return max(gaps)


def gap_after_updates(workload, model, **options):
    """The sampler must follow the learner through large updates, in bf16."""
    trainer = make_trainer(workload, model, precision="bf16", **options)
    trainer.learner.settings = replace(trainer.learner.settings, learning_rate=1e-3)
    return max(trainer.step(step)[0]["logprob_gap"] for step in range(1, 4))


CHECKS = {
    "fp32 parity": (parity, {}, 1e-4),
    "fp32 parity without graphs": (parity, {"cuda_graphs": False}, 1e-4),
    "fp32 parity on the plain path": (parity, {"fast_path": False}, 1e-4),
    "bf16 gap after updates": (gap_after_updates, {}, 0.05),
}
if find_spec("bitsandbytes"):
    CHECKS["4-bit gap after updates"] = (gap_after_updates, {"quantize": "nf4"}, 0.05)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    options = parser.parse_args()
    workload = WORKLOADS["short"]
    if not torch.cuda.is_available():
        workload = replace(workload.on_cpu(), prompts=2, completion_tokens=16)
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        model = workload.shape.save(Path(folder))
        for name, (check, arguments, limit) in CHECKS.items():
            value = check(workload, model, **arguments)
            row = {"check": name, "device": workload.device, "value": value, "limit": limit, "passed": value < limit}
            line = f"{name:32} {workload.device:5} {value:9.2e} < {limit:<7} {'ok' if row['passed'] else 'FAILED'}"
            print(json.dumps(row) if options.json else line, flush=True)
            failed |= not row["passed"]
    sys.exit(failed)


if __name__ == "__main__":
    main()
