"""Seats, the players that fill them, and what passes between a player and a game."""

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import islice
from random import Random
from typing import Any, Protocol

from sparring.errors import UsageError, require
from sparring.model.settings import Quantization, require_device
from sparring.ranks import Ranks

KEY_VARIABLE = "SPARRING_SERVER_KEY"  # not OPENAI_API_KEY, which would then go to whatever server is named
REMEMBERED_ANSWERS = 50_000
MODEL_PLAYERS = ("policy", "frozen", "snapshot")

Script = Callable[[Any, Random], str]
"""A player without a model. It answers from the state that the game gives with its question."""


@dataclass(frozen=True)
class Seat:
    """Who plays a seat, and how it samples."""

    player: str = "policy"
    """policy (the model in training), frozen, snapshot (the policy as it lately was), or a script of the game."""
    model: str | None = None
    """A frozen player's model id or folder, or its name on the server. By default the untrained --model."""
    max_tokens: int = 256
    """An answer is cut off at this length."""
    temperature: float = 1.0
    """Sampling temperature. Zero is greedy."""
    top_k: int | None = None
    """Sample among this many likeliest tokens. Not while the seat learns."""
    top_p: float = 1.0
    """Sample among the likeliest tokens that hold this much probability. Not while the seat learns."""
    # The solution store knows a sampler by its seat's repr, which must stay as it is.
    quantize: Quantization | None = field(default=None, repr=False)
    """Hold a frozen player's weights in 4 or 8 bits."""
    device: str | None = field(default=None, repr=False)
    """Where a frozen player runs, as hardware.device says it. By default beside the policy."""
    server: str | None = field(default=None, repr=False)
    """An OpenAI-compatible server that plays for a frozen player, as http://HOST:PORT/v1."""
    tokenizer: str | None = field(default=None, repr=False)
    """The id or folder of the model whose tokenizer counts a server's tokens, if the game counts them."""

    def __post_init__(self) -> None:
        require(self.max_tokens > 0, "max_tokens must be positive")
        require(self.temperature >= 0, "temperature must not be negative")
        require(self.top_k is None or self.top_k > 0, "top_k must be positive")
        require(0 < self.top_p <= 1, "top_p must be above 0 and at most 1")
        require(
            self.player == "frozen" or self.model is None,
            "model is for frozen players; set it to null, and choose the trained model with --model",
        )
        for name in ("quantize", "device", "server"):
            require(self.player == "frozen" or not getattr(self, name), f"{name} is for frozen players; set it to null")
        if self.device is not None:
            require_device(self.device)
        if self.server is not None:
            advice = f"a server's address is saved with the run, so give its key in {KEY_VARIABLE}, not there"
            require("@" not in self.server, advice)
            is_url = re.fullmatch(r"https?://[!-~]+", self.server)
            require(is_url, f"the server must be an http(s) URL, not {self.server!r}")
            require(self.model, "model must name the model on the server")
            require(not (self.quantize or self.device), "quantize and device cannot be set for a server")
        require(self.server or not self.tokenizer, "tokenizer is for a seat with a server")
        if self.player == "policy":
            require(self.temperature > 0, "temperature must be above 0 for a seat that learns, as it has to explore")


@dataclass(frozen=True)
class Prompt:
    """What a seat is shown. All of it is plain text: no part can act as a chat-control token."""

    text: str
    system: str | None = None
    history: tuple[tuple[str, str], ...] = ()
    """Earlier (question, answer) pairs: worked examples, or the game so far."""
    opening: str = ""
    """The answer's first words, written for the player. They are not part of the completion."""
    stop: tuple[str, ...] = ()
    """The answer ends before the first of these strings."""

    @property
    def messages(self) -> list[tuple[str, str]]:
        earlier = [message for pair in self.history for message in zip(("user", "assistant"), pair, strict=True)]
        return [*([("system", self.system)] if self.system else []), *earlier, ("user", self.text)]

    def stopped(self, answer: str) -> str:
        return answer[: min((answer.index(stop) for stop in self.stop if stop in answer), default=None)]


@dataclass(frozen=True)
class Tokens:
    """What a model read and drew. The learner trains on these ids; text is never tokenised again."""

    prompt: tuple[int, ...]
    completion: tuple[int, ...]
    logprobs: tuple[float, ...]
    temperature: float


@dataclass(frozen=True)
class Completion:
    text: str
    cut_off: bool = False
    tokens: Tokens | None = None
    """Present only for a player that can learn."""
    whole: bool = False
    """Whether it is a server's program, in which the prompt's stop strings were not looked for."""


@dataclass(frozen=True)
class Ask:
    prompt: Prompt
    seed: int
    state: Any = None
    """What a script reads in place of the prompt."""
    varied: bool = False
    """Whether it is one of several answers that should differ, and so is sampled in evaluation too."""


class PromptTooLong(Exception):
    """Raised in a game at its request. Unless the game catches it, the episode is skipped and counted."""


class Player(Protocol):
    def answer(self, asks: Sequence[Ask]) -> Sequence[Completion | PromptTooLong]: ...

    def likelihood(self, pairs: Sequence[tuple[Prompt, str]]) -> Sequence[float | PromptTooLong]:
        """For each prompt, the mean log-probability per token of the text as the start of its answer."""

    def count_tokens(self, text: str) -> int: ...


@dataclass(frozen=True)
class ScriptPlayer:
    script: Script

    def answer(self, asks: Sequence[Ask]) -> list[Completion]:
        return [Completion(self.script(ask.state, Random(ask.seed))) for ask in asks]

    def likelihood(self, pairs: Sequence[tuple[Prompt, str]]) -> Sequence[float]:
        raise UsageError("a script cannot give the likelihood of a text; seat a model")

    def count_tokens(self, text: str) -> int:
        raise UsageError("a script cannot count tokens; seat a model")


class Remembering:
    """Wraps a player whose answer depends on the prompt alone, and asks it each prompt once."""

    def __init__(self, player: Player) -> None:
        self.player = player
        self.likelihood = player.likelihood
        self.count_tokens = player.count_tokens
        self.answers: OrderedDict[str, Completion] = OrderedDict()
        """By the prompt's hash, the least recently used first."""
        self._unpooled = 0

    def answer(self, asks: Sequence[Ask]) -> list[Completion | PromptTooLong]:
        keys = [sha256(ascii(tuple(vars(ask.prompt).values())).encode()).hexdigest()[:32] for ask in asks]
        new = {key: ask for key, ask in zip(keys, asks, strict=True) if key not in self.answers}
        fresh = dict(zip(new, self.player.answer(list(new.values())), strict=True))
        replies = [fresh[key] if key in fresh else self.answers[key] for key in keys]
        self._keep(zip(keys, replies, strict=True))
        self._unpooled += len(set(keys))
        return replies

    def pool(self, ranks: Ranks) -> None:
        """Gives every rank the answers that any has lately used, so that one checkpoint holds the memory of all."""
        latest = list(islice(reversed(self.answers.items()), self._unpooled))
        self._keep(pair for part in ranks.gather(latest[::-1]) for pair in part)
        self._unpooled = 0

    def _keep(self, replies: Iterable[tuple[str, Completion | PromptTooLong]]) -> None:
        for key, reply in replies:
            if isinstance(reply, Completion):
                self.answers[key] = reply
                self.answers.move_to_end(key)
        while len(self.answers) > REMEMBERED_ANSWERS:
            self.answers.popitem(last=False)


class Steady:
    """Answers as `greedy` does, unless variety is asked for."""

    def __init__(self, greedy: Player, sampled: Player) -> None:
        self._players = {False: Remembering(greedy), True: sampled}
        self.likelihood = sampled.likelihood
        self.count_tokens = sampled.count_tokens

    def answer(self, asks: Sequence[Ask]) -> list[Completion | PromptTooLong]:
        replies = {
            varied: iter(player.answer([ask for ask in asks if ask.varied == varied]))
            for varied, player in self._players.items()
        }
        return [next(replies[ask.varied]) for ask in asks]
