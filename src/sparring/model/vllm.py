"""Samples the policy with vLLM, in this process. It holds its own copy of the model, rewritten after each update."""

import os
import sys
from collections.abc import Collection, Iterable, Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from sparring.errors import require
from sparring.model.draws import Sampling
from sparring.model.hardware import Hardware
from sparring.model.hub import source
from sparring.model.network import Network
from sparring.model.sampler import Request, Sample, Sampler
from sparring.ranks import launched

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # or it looks for its address by way of an outside host
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_LOGGING_LEVEL": "ERROR",
}


_engines: dict[tuple[Any, ...], Any] = {}


class VllmSampler(Sampler):
    """`network` is the learner's, and serves only to score."""

    def __init__(self, network: Network, stop_ids: Collection[int], context: int, layers: list[int] | None) -> None:
        super().__init__(network, stop_ids)
        require(find_spec("vllm"), 'hardware.sampler is vllm; install it with: pip install ".[vllm]"')
        require(
            not network.hardware.spread and network.hardware.device.type != "mps", "vLLM needs one CUDA GPU, or the CPU"
        )
        own = network.hardware.local_rank
        require(
            network.hardware.device.index in (None, own), f"vLLM takes GPU {own}; choose GPUs with CUDA_VISIBLE_DEVICES"
        )
        # An engine that ends takes torch's process group with it, so one serves run after run while it can.
        kind = source(network.model.name_or_path), context
        if (key := (*kind, str(layers), network.hardware.settings)) not in _engines:
            while _engines:
                _engines.popitem()[1].engine_core.shutdown()
            _engines[key] = start_engine(*kind, network.hardware)
        self._engine = _engines[key]

    def refresh(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Merged weights: vLLM would add an adapter's output to one already rounded, and lose a small update."""
        self._engine.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})
        self._engine.reset_prefix_cache(reset_running_requests=True)

    def sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        from vllm import SamplingParams

        for number, request in enumerate(requests):
            options = SamplingParams(
                max_tokens=sampling.max_tokens,
                temperature=sampling.temperature,
                top_k=sampling.top_k or 0,
                top_p=sampling.top_p,
                seed=request.seed,
                logprobs=0,
                ignore_eos=True,  # where a completion ends is decided below, as for the built-in sampler
                detokenize=False,
            )
            prompt = {"prompt_token_ids": list(request.prompt)}
            self._engine.add_request(str(number), prompt, options)

        completions: list[list[int]] = [[] for _ in requests]
        samples: dict[int, Sample] = {}
        try:
            while len(samples) < len(requests):
                for output in self._engine.step():
                    number, drawn = int(output.request_id), output.outputs[0]
                    ids = completions[number]
                    running = self._extend(ids, drawn.token_ids[len(ids) :], requests[number])
                    if output.finished or not running:
                        logprobs = (drawn.logprobs[place][token].logprob for place, token in enumerate(ids))
                        samples[number] = Sample(tuple(ids), tuple(logprobs), cut_off=running)
                        self._engine.abort_request([output.request_id])
        finally:
            self._engine.abort_request([str(number) for number in range(len(requests)) if number not in samples])
        return [samples[number] for number in range(len(requests))]


def keep_to_this_machine() -> None:
    for name, value in (ENVIRONMENT | ({} if launched() else {"GLOO_SOCKET_IFNAME": LOOPBACK})).items():
        os.environ.setdefault(name, value)


def start_engine(model: str, context: int, hardware: Hardware) -> Any:
    keep_to_this_machine()
    from vllm import LLM

    share = hardware.room // 2
    hardware.budget.reserve(hardware.device, share)
    if hardware.cuda:
        memory = {"gpu_memory_utilization": share / torch.cuda.mem_get_info(hardware.device)[1]}
    else:
        memory = {"kv_cache_memory_bytes": min(share, 2**31)}
    return LLM(
        model,
        dtype=hardware.dtype,
        max_model_len=context,
        max_num_seqs=hardware.settings.most_rows(hardware.gpu),
        logprobs_mode="processed_logprobs",  # after the temperature, as the learner's are
        generation_config="vllm",  # and not the model's
        skip_tokenizer_init=True,
        enforce_eager=not hardware.graphs,
        distributed_executor_backend="external_launcher" if launched() else "uni",
        **memory,
    ).llm_engine
