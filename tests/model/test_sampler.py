from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from sparring.model import decoding
from sparring.model.draws import Sampling, Tape
from sparring.model.graphs import GPU_BUCKETS, Graphs
from sparring.model.logprobs import score
from sparring.model.packing import Row
from sparring.model.sampler import Request, Sampler
from tests import tiny

PROMPTS = tiny.random_prompts(range(1, 33, 2))
OFTEN = range(4, 24)  # as stop ids, these end rows at all sorts of lengths


def ids(samples):
    return [sample.ids for sample in samples]


def test_greedy_output_is_the_same_alone_in_a_batch_and_from_transformers(model):
    sampler, stock = tiny.make_policy(model).sampler, tiny.load_stock(model)
    together = ids(sampler.sample([Request(prompt) for prompt in PROMPTS], Sampling(16, 0)))
    assert len(together) == 16
    assert together == [sampler.sample([Request(prompt)], Sampling(16, 0))[0].ids for prompt in PROMPTS]
    for prompt, completion in zip(PROMPTS, together, strict=True):
        expected = stock.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)[0, len(prompt) :]
        assert list(completion) == expected.tolist()


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(model):
    sampler = Sampler(tiny.make_policy(model).sampler.network, OFTEN)
    requests = tiny.requests_for(PROMPTS[:3], each=20) + tiny.requests_for(PROMPTS[3:], each=1)
    together = ids(sampler.sample(requests, Sampling(24)))
    assert together == [sampler.sample([request], Sampling(24))[0].ids for request in requests]
    assert len(set(together)) > 50 and len(set(map(len, together))) > 10


def test_a_models_generation_config_changes_no_sample(model, tmp_path):
    greedy_ish = {"do_sample": True, "top_k": 1, "temperature": 0.01, "repetition_penalty": 5.0}
    other = tiny.make_model(tmp_path, generation=greedy_ish)
    requests = tiny.requests_for(PROMPTS[:2], each=4)
    for fast_path in (True, False):
        first, second = (tiny.make_policy(path, fast_path=fast_path).sampler for path in (model, other))
        assert second.network.model.generation_config.top_k == 1
        assert first.sample(requests, Sampling(12)) == second.sample(requests, Sampling(12))


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(1), [0.1, 0.4, 0.0, 0.3, 0.2]),
        (Sampling(1, temperature=0.5), [1 / 30, 16 / 30, 0.0, 9 / 30, 4 / 30]),
        (Sampling(1, top_k=2), [0.0, 4 / 7, 0.0, 3 / 7, 0.0]),
        (Sampling(1, top_p=0.75), [0.0, 4 / 9, 0.0, 3 / 9, 2 / 9]),
        (Sampling(1, top_p=0.39), [0.0, 1.0, 0.0, 0.0, 0.0]),
        (Sampling(1, top_p=0.41), [0.0, 4 / 7, 0.0, 3 / 7, 0.0]),
        (Sampling(1, top_k=3, top_p=0.75), [0.0, 4 / 7, 0.0, 3 / 7, 0.0]),
        (Sampling(1, top_k=99), [0.1, 0.4, 0.0, 0.3, 0.2]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(sampling, expected):
    draws = 6000
    tape = Tape(draws, sampling, torch.device("cpu"))
    tape.rewind(range(draws))
    tape.draw(torch.arange(draws), torch.tensor([[0.1, 0.4, 0.0, 0.3, 0.2]]).log().expand(draws, -1))
    counts = Counter(tape.tokens[:, 0].tolist())
    assert set(counts) == {token for token, share in enumerate(expected) if share}
    assert [counts[token] / draws for token in range(5)] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("fast_path", [True, False])
def test_every_declared_stop_token_ends_a_completion_and_is_kept_once(tmp_path, fast_path):
    path = tiny.make_model(tmp_path, generation={"eos_token_id": [tiny.PAD, 50], "pad_token_id": tiny.PAD})
    policy = tiny.make_policy(path, fast_path=fast_path)
    stops = {tiny.END, tiny.PAD, 50}  # from the tokenizer; equal to padding; from generation_config.json alone
    requests = tiny.requests_for(PROMPTS[:4], each=16)
    samples = policy.sampler.sample(requests, Sampling(100, temperature=3.0))
    ended = [sample for sample in samples if not sample.cut_off]
    assert {sample.ids[-1] for sample in ended} == stops
    assert all(stops.isdisjoint(sample.ids[:-1]) for sample in samples)
    rows = [Row(request.prompt, sample.ids) for request, sample in zip(requests, samples, strict=True)]
    for sample, trained in zip(samples, score(policy.network, rows, 3.0), strict=True):
        assert trained.tolist() == pytest.approx(sample.logprobs, abs=1e-4)  # the stop token too, and no more


def test_a_cut_off_completion_keeps_its_ids_and_is_flagged(model):
    sampler = Sampler(tiny.make_policy(model).sampler.network, OFTEN)
    requests = tiny.requests_for(PROMPTS, each=4)
    whole, short = (sampler.sample(requests, Sampling(limit)) for limit in (200, 5))
    assert ids(short) == [sample.ids[:5] for sample in whole]
    assert [sample.cut_off for sample in short] == [len(sample.ids) > 5 for sample in whole]
    assert {4, 5, 6} <= {len(sample.ids) for sample in whole}


def test_prompts_are_read_once_and_finished_rows_are_dropped(model):
    network = tiny.make_policy(model).sampler.network
    sizes = []
    network.model.get_input_embeddings().register_forward_pre_hook(lambda _, args: sizes.append(args[0].numel()))
    samples = Sampler(network, OFTEN).sample(tiny.requests_for(PROMPTS[4:7], each=8), Sampling(30))
    assert sizes[0] == sum(map(len, PROMPTS[4:7]))
    assert sum(sizes[1:]) == sum(len(sample.ids) - 1 for sample in samples)


class Recording(TorchDispatchMode):
    """Does on a CPU what a CUDA graph does: keeps the kernels, their buffers and their scalars, and forgets Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert not {torch.Tag.data_dependent_output} & set(op.tags), f"{op} would wait for the GPU"
        assert op not in (torch.ops.aten.nonzero.default, torch.ops.aten.lift_fresh.default), f"cannot capture {op}"
        result = op(*args, **kwargs or {})
        self.calls.append((op, args, kwargs or {}, result))
        return result

    def replay(self):
        fresh = {}
        for op, args, kwargs, recorded in self.calls:
            args, kwargs = tree_map(lambda x: fresh.get(id(x), x) if torch.is_tensor(x) else x, (args, kwargs))
            fresh.update(zip(map(id, tree_leaves(recorded)), tree_leaves(op(*args, **kwargs)), strict=True))


@pytest.mark.parametrize("each", [1, 5])
def test_the_gpu_buckets_and_replayed_steps_give_the_same_samples(model, monkeypatch, each):
    captured = []

    class Replayed(Graphs):
        def __init__(self, hardware):
            super().__init__(hardware)
            self.enabled = True

        def run_and_capture(self, step):
            with Recording() as recording:
                step()
            captured.append(recording)
            return recording.replay

    monkeypatch.setattr("sparring.model.policy.prepack", lambda network: None)  # a GPU has plain linear layers
    policy = tiny.make_policy(model)
    bucketed = Sampler(policy.sampler.network, OFTEN)
    bucketed.buckets = GPU_BUCKETS
    for lengths in ([9, 3, 40, 17, 5, 28], [4, 6, 11], [12, 250, 2, 8, 30], [300, 1, 7]):
        tiny.disturb(policy)  # a replay must see new weights, prompts and seeds
        requests = tiny.requests_for(tiny.random_prompts(lengths), each)
        expected = Sampler(policy.sampler.network, OFTEN).sample(requests, Sampling(60))
        with monkeypatch.context() as patch:
            patch.setattr(decoding, "Graphs", Replayed)
            samples = bucketed.sample(requests, Sampling(60))
            before = len(captured)
            assert bucketed.sample(requests, Sampling(60)) == samples
            assert len(captured) == before > 0
        assert ids(samples) == ids(expected)
        for sample, reference in zip(samples, expected, strict=True):
            assert sample.logprobs == pytest.approx(reference.logprobs, abs=1e-4)


def test_rows_go_on_as_the_stock_model_would_after_their_neighbours_lanes_are_given_up(model, monkeypatch):
    sampler, narrowed, narrow = tiny.make_policy(model).sampler, [], decoding.Cache.narrow
    monkeypatch.setattr(
        decoding.Cache, "narrow", lambda cache, *rest: narrow(cache, *rest) or narrowed.append(cache.lanes)
    )
    sampler.stop_ids = frozenset(range(0, tiny.VOCABULARY, 8))
    requests, stock = tiny.requests_for(tiny.random_prompts([3, 30, 11]), 8), tiny.load_stock(model)
    for _ in range(2):  # the second time, in the buffers that the first has narrowed
        for request, sample in zip(requests, sampler.sample(requests, Sampling(40)), strict=True):
            expected = tiny.stock_logprobs(stock, Row(request.prompt, sample.ids))
            assert sample.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
    assert len(set(narrowed)) > 2
