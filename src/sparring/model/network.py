"""A stock causal language model, run on the fast path where that gives the stock result, else on the plain one."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sparring.model import attention, fusion
from sparring.model.batching import packed_batches, padded_batches
from sparring.model.budget import Sizes
from sparring.model.hardware import Hardware
from sparring.model.packing import Packed, Row

log = logging.getLogger(__name__)


class Network:
    """Scoring is cut in two, `features` and `logits`, so that callers can expand to the vocabulary in chunks."""

    def __init__(self, model: Any, hardware: Hardware) -> None:
        self.model = model.eval()  # for good: with dropout, sampler and learner would disagree
        self.hardware = hardware
        self.config = model.config.get_text_config()
        self.fast = False
        self.fused = False
        """Whether its blocks run through `fusion`."""
        self.kernels = False
        """Whether its blocks, attention, draws and scores run on Triton kernels."""
        if getattr(self.config, "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # in some releases, the default attention ignores the cap
        obstacle = known_obstacle(self.config) if hardware.settings.fast_path else "hardware.fast_path is off"
        expected = None if obstacle else self._probe()
        if obstacle := obstacle or self._try_fast_path(expected):
            log.warning("%s takes the plain, slower path: %s.", model.name_or_path, obstacle)
            return
        if hardware.kernels and (obstacle := self._try_fusion(expected, kernels=True)):
            log.warning("%s runs without GPU kernels, which is slower: %s.", model.name_or_path, obstacle)
        portable = fusion.fusible(self.config) and not hardware.spread and hardware.device.type != "mps"
        if portable and not self.fused and (obstacle := self._try_fusion(expected, kernels=False)):
            log.warning("%s runs without fused blocks, which is slower: %s.", model.name_or_path, obstacle)

    @cached_property
    def sizes(self) -> Sizes:
        """Worked out at first use, when every model of the run has claimed its memory."""
        hardware = self.hardware
        traits: dict[str, Any] = {"gpu": hardware.gpu, "itemsize": hardware.dtype.itemsize, "fused": self.kernels}
        return Sizes.fitting(
            hardware.room, self.config, hardware.settings, **traits, models=hardware.budget.models[hardware.device]
        )

    @property
    def blocks(self) -> nn.ModuleList:
        count = self.config.num_hidden_layers
        return next(part for part in self.model.modules() if isinstance(part, nn.ModuleList) and len(part) == count)

    def pack(self, rows: Sequence[Row]) -> Packed:
        return Packed(rows, self.hardware.device, flash=self.kernels and self.hardware.dtype == torch.bfloat16)

    def hidden(self, tokens: Tensor, positions: Tensor, layout: attention.Layout) -> Tensor:  # [tokens, hidden]
        layout = attention.Gathered(layout, tokens.device) if self.hardware.spread else layout
        inputs = {"input_ids": tokens[None], "position_ids": positions[None], "layout": layout}
        with self.hardware.autocast(), self._checkpointing(len(tokens)):
            hidden: Tensor = self.model.base_model(**inputs, use_cache=False).last_hidden_state[0]
        return hidden.to(tokens.device)

    @contextmanager
    def _checkpointing(self, tokens: int) -> Iterator[None]:
        """Not transformers' own, which works only in training mode, with dropout."""
        blocks = self.blocks if torch.is_grad_enabled() and tokens > self.sizes.stored_tokens else ()
        forwards = {block: vars(block).get("forward") for block in blocks}
        for block in forwards:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)
        try:
            yield
        finally:
            for block, forward in forwards.items():
                del block.forward
                vars(block).update({"forward": forward} if forward else {})

    def micro_batches(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        if self.fast:
            return packed_batches(rows, self.sizes.micro_batch_tokens, self.sizes.keys_per_token)
        return padded_batches(rows, self.sizes.micro_batch_tokens, self.sizes.chunk_tokens)  # its features are logits

    def features(self, rows: Sequence[Row]) -> Tensor:
        """One vector for each completion token, from which `logits` predicts it."""
        return self.read(rows)[1]

    def states(self, rows: Sequence[Row]) -> Tensor:  # [tokens, hidden]
        """The last hidden state before each completion token. Nothing is projected to the vocabulary."""
        return self.read(rows, predict=False)[0]

    def read(self, rows: Sequence[Row], predict: bool = True) -> tuple[Tensor, Tensor]:
        """States and features from one pass. On the fast path they are the same tensor."""
        if not self.fast:
            return self._stock_forward(rows, predict)
        packed = self.pack(rows)
        states = self.hidden(packed.tokens, packed.positions, packed).index_select(0, packed.predictors)
        return states, states

    def logits(self, features: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits: Tensor = self.model.get_output_embeddings()(features) if self.fast else features
        return logits.to(features.device)

    def _stock_forward(self, rows: Sequence[Row], predict: bool) -> tuple[Tensor, Tensor]:
        """The model's own forward on right-padded rows, with its head applied only where a completion is predicted."""
        inputs = [torch.tensor(row.prompt + row.completion[:-1]) for row in rows]
        tokens = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True).to(self.hardware.device)
        places = torch.arange(tokens.shape[1], device=tokens.device)
        filled = places < tokens.new_tensor([[len(ids)] for ids in inputs])
        wanted = filled & (places >= tokens.new_tensor([[len(row.prompt) - 1] for row in rows]))
        states = []

        def select(_: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            states.append(inputs[0][wanted.to(inputs[0].device)])
            return states[0][None, : None if predict else 0]

        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(select), self.hardware.autocast(), self._checkpointing(tokens.numel()):
            logits = self.model(input_ids=tokens, attention_mask=filled.long(), use_cache=False).logits[0]
        return states[0].to(tokens.device), logits.to(tokens.device)

    def _try_fast_path(self, expected: Any) -> str | None:
        """Switches to the fast path if it agrees with the stock forward on a small tree. Otherwise says why not."""
        stock_attention = self.model.config._attn_implementation
        self.fast = True
        try:
            self.model.set_attn_implementation(attention.NAME)
            obstacle = self._disagreement("the fast path", expected)
        except (TypeError, ValueError, AttributeError, IndexError) as failure:
            obstacle = f"its attention cannot be replaced ({failure})"
        if obstacle:
            self.fast = False
            self.model.set_attn_implementation(stock_attention)
        return obstacle

    def _try_fusion(self, expected: Any, kernels: bool) -> str | None:
        """Likewise, from the fast path to fused blocks."""
        if not fusion.fusible(self.config):
            return f"they serve only {', '.join(fusion.FAMILIES)} with SiLU"
        self.fused, self.kernels = True, kernels
        fusion.fuse(self.model, kernels)
        try:
            obstacle = self._disagreement("their result", expected)
        except Exception as failure:  # Triton fails in many ways, most often for want of a C compiler
            obstacle = f"they failed to run ({failure})"
        if obstacle:
            self.fused = self.kernels = False
            fusion.unfuse(self.model)
        return obstacle

    def _disagreement(self, subject: str, expected: Tensor) -> str | None:
        error = ((self._probe() - expected).norm() / expected.norm()).item()
        close = error < (1e-4 if self.hardware.dtype == torch.float32 else 0.1)
        return None if close else f"{subject} is {error:.2%} off the stock forward"

    @torch.no_grad()
    def _probe(self) -> Tensor:
        ids = tuple(self.config.vocab_size * n // 97 for n in (5, 11, 23, 2, 41, 17, 7, 31, 13, 3, 59, 19))
        rows = [Row(ids[:5], ids[5:9]), Row(ids[:5], ids[9:]), Row(ids[:2] + ids[8:], ids[2:6])]
        return self.logits(self.features(rows)).float().cpu()


def known_obstacle(config: Any) -> str | None:
    """Traits that a comparison on a few tokens would miss, as they show only on long inputs or large logits."""
    kinds = set(getattr(config, "layer_types", None) or ())
    if unusual := kinds - {"full_attention"}:
        return f"it has {' and '.join(sorted(unusual))} layers"
    if not kinds and getattr(config, "sliding_window", None):
        return "it has a sliding window"
    if getattr(config, "attn_logit_softcapping", None) or getattr(config, "final_logit_softcapping", None):
        return "it soft-caps logits"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope"):
        return "its position encoding changes with the input's length"
    return None
