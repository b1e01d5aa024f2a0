"""Times `sparring eval execute` beside batched `transformers` `generate` with a fresh interpreter for each program.

    python benchmarks/evaluation.py --tasks mbpp --model HuggingFaceTB/SmolLM2-135M-Instruct

Both get the same prompts, stop strings, token limit and precision, and both times include loading the model. The peer
sorts its prompts by length, and its fastest batch size counts. It has no sandbox, so where it would run the model's
answer it runs the task's reference.
"""

import argparse
import json
import subprocess
import sys
from contextlib import redirect_stdout
from importlib import import_module
from time import perf_counter

from train_step import apart

import sparring
from sparring.api import prepare_torch
from sparring.games.execute import Execute


def ours(options):
    import_module("sparring.workflows.evaluate")
    seats = {"coder": {"max_tokens": options.max_tokens}}
    started = perf_counter()
    with redirect_stdout(sys.stderr):
        (row,) = sparring.evaluate(
            "execute", tasks=options.tasks, model=options.model, limit=options.limit, seats=seats
        )
    return {"seconds": perf_counter() - started, "tasks": row["episodes"]}


def peer(options, batch_size):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from sparring.model.chat import Chat
    from sparring.model.hardware import Hardware
    from sparring.model.settings import HardwareSettings

    started, game, hardware = perf_counter(), Execute(), Hardware.detect(HardwareSettings())
    tasks = game.load_tasks(options.tasks, 0).validation[: options.limit]
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=hardware.dtype).to(hardware.device)
    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    chat, prompts = Chat(tokenizer, model), [game.prompt(task) for task in tasks]
    ids = sorted((list(chat.prompt(prompt.messages, prompt.opening)) for prompt in prompts), key=len)
    for start in range(0, len(ids), batch_size):
        batch = tokenizer.pad({"input_ids": ids[start : start + batch_size]}, return_tensors="pt").to(hardware.device)
        stop = {"stop_strings": list(prompts[0].stop), "tokenizer": tokenizer, "pad_token_id": tokenizer.pad_token_id}
        tokenizer.batch_decode(model.generate(**batch, **stop, max_new_tokens=options.max_tokens, do_sample=False))
    for task in tasks:
        script = "\n".join([task.reference, *(check.text for check in task.tests.checks)])
        subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    return perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", default="mbpp", help="its validation tasks are played, and their references run")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--max-tokens", type=int, default=Execute.seats["coder"].max_tokens)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 32, 128], help="the peer's")
    options = parser.parse_args()
    prepare_torch()
    row = apart(ours, options)
    peers = {size: apart(peer, options, size) for size in options.batch_sizes}
    print(json.dumps(row | {"peer_seconds": peers, "ratio": min(peers.values()) / row["seconds"], "target": 2}))


if __name__ == "__main__":
    main()
