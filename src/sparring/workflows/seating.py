"""Puts language models and scripts in a game's seats."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from sparring.model.chat import Chat
from sparring.model.draws import Sampling
from sparring.model.hardware import Hardware
from sparring.model.loading import load_frozen, load_token_counter
from sparring.model.logprobs import score
from sparring.model.packing import Ids, Row
from sparring.model.policy import Policy
from sparring.model.sampler import Request, Sample, Sampler
from sparring.model.snapshot import Snapshot
from sparring.rollout.players import (
    Ask,
    Completion,
    Player,
    Prompt,
    PromptTooLong,
    Remembering,
    Script,
    ScriptPlayer,
    Seat,
    Steady,
    Tokens,
)
from sparring.rollout.server import ServerPlayer
from sparring.workflows.settings import Settings


@dataclass(frozen=True)
class ModelPlayer:
    sampler: Callable[[], AbstractContextManager[Sampler]]
    chat: Chat
    sampling: Sampling
    learns: bool = False

    def answer(self, asks: Sequence[Ask]) -> list[Completion | PromptTooLong]:
        encode, stop_check = cache(self._encode), cache(self._stop_check)
        requests = [Request(encode(ask.prompt), ask.seed, stop_check(ask.prompt.stop)) for ask in asks]
        refusals = [self._refusal(len(request.prompt) + self.sampling.max_tokens) for request in requests]
        fitting = [request for request, refusal in zip(requests, refusals, strict=True) if not refusal]
        with self.sampler() as sampler:
            samples = iter(sampler.sample(fitting, self.sampling))
        return [
            refusal or self._completion(ask.prompt, request.prompt, next(samples))
            for ask, request, refusal in zip(asks, requests, refusals, strict=True)
        ]

    def likelihood(self, pairs: Sequence[tuple[Prompt, str]]) -> list[float | PromptTooLong]:
        rows = {pair: Row(self._encode(pair[0]), self.chat.encode(pair[1])) for pair in dict.fromkeys(pairs)}
        refusals = {pair: self._refusal(len(row.prompt) + len(row.completion)) for pair, row in rows.items()}
        fitting = {pair: row for pair, row in rows.items() if row.completion and not refusals[pair]}
        with self.sampler() as sampler:
            scores = score(sampler.network, list(fitting.values()))
        means = {pair: logprobs.mean().item() for pair, logprobs in zip(fitting, scores, strict=True)}
        return [refusals[pair] or means.get(pair, 0.0) for pair in pairs]

    def count_tokens(self, text: str) -> int:
        return len(self.chat.encode(text))

    def _encode(self, prompt: Prompt) -> Ids:
        return self.chat.prompt(prompt.messages, prompt.opening)

    def _refusal(self, tokens: int) -> PromptTooLong | None:
        if tokens <= self.chat.context:
            return None
        return PromptTooLong(f"prompt and answer need {tokens} tokens, and the model's context is {self.chat.context}")

    def _stop_check(self, stops: Sequence[str]) -> Callable[[Sequence[int]], bool] | None:
        if not stops:
            return None
        window = max(len(stop.encode()) for stop in stops) + 1  # a token is a byte or more
        pattern = re.compile("|".join(map(re.escape, stops)))
        return lambda ids: bool(pattern.search(self.chat.decode(ids[-window:])))

    def _completion(self, prompt: Prompt, prompt_ids: Ids, sample: Sample) -> Completion:
        text = prompt.stopped(self.chat.decode(sample.ids))
        tokens = Tokens(prompt_ids, sample.ids, sample.logprobs, self.sampling.temperature) if self.learns else None
        return Completion(text, sample.cut_off, tokens)


def seat_players(
    seats: Mapping[str, Seat],
    policy: Policy,
    base_model: str,
    scripts: Mapping[str, Script] | None = None,
    snapshot: Snapshot | None = None,
) -> dict[str, Player]:
    @cache  # seats that name one model share it
    def load(model: str, device: str | None, quantize: str | None) -> tuple[Sampler, Chat]:
        hardware = policy.network.hardware
        return load_frozen(model, hardware.on(device) if device else hardware, quantize)

    @contextmanager
    def earlier_sampler() -> Iterator[Sampler]:
        assert snapshot
        with snapshot.playing():
            yield policy.sampler

    def player(seat: Seat) -> Player:
        sampling = _sampling(seat)
        if seat.player == "policy":
            return policy_player(policy, seat)
        if seat.player == "snapshot":
            return ModelPlayer(earlier_sampler, policy.chat, sampling)
        if scripts and seat.player in scripts:
            return ScriptPlayer(scripts[seat.player])
        if seat.server:
            counter = load_token_counter(seat.tokenizer) if seat.tokenizer else None
            frozen: Player = ServerPlayer(seat, counter)
        else:
            sampler, chat = load(seat.model or base_model, seat.device, seat.quantize)
            frozen = ModelPlayer(lambda: nullcontext(sampler), chat, sampling)
        return frozen if seat.temperature else Remembering(frozen)

    return {name: player(seat) for name, seat in seats.items()}


def policy_player(policy: Policy, seat: Seat) -> Player:
    return ModelPlayer(lambda: nullcontext(policy.sampler), policy.chat, _sampling(seat), learns=True)


def lone_player(settings: Settings, seat: Seat, checkpoint: Path | None) -> Player:
    """The model as it is, or as a checkpoint has it, to play without learning."""
    hardware = Hardware.detect(settings.hardware)
    if checkpoint:
        policy = Policy(settings.model, settings.policy, hardware, settings.seed)
        policy.load(checkpoint)
        sampler, chat = policy.sampler, policy.chat
    else:
        sampler, chat = load_frozen(settings.model, hardware, settings.policy.quantize)
    return ModelPlayer(lambda: nullcontext(sampler), chat, _sampling(seat))


def _sampling(seat: Seat) -> Sampling:
    return Sampling(seat.max_tokens, seat.temperature, seat.top_k, seat.top_p)


def for_evaluation(players: Mapping[str, Player], greedy: bool = True) -> dict[str, Player]:
    """The policy turns greedy and memories start empty, so evaluation and training leave no trace in each other."""

    def adapted(player: Player) -> Player:
        if isinstance(player, ModelPlayer) and player.learns and greedy:
            return Steady(replace(player, sampling=replace(player.sampling, temperature=0)), player)
        return Remembering(player.player) if isinstance(player, Remembering) else player

    return {name: adapted(player) for name, player in players.items()}
