"""A player behind an OpenAI-compatible chat endpoint."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparring.errors import UsageError, require
from sparring.rollout.players import Ask, Completion, Prompt, PromptTooLong, Seat

KEY_VARIABLE = "SPARRING_SERVER_KEY"  # not OPENAI_API_KEY, which would then go to whatever server is named
CONCURRENT_REQUESTS = 16
TIMEOUT_SECONDS = 600
RETRY_SECONDS = (1, 4, 16)
MAX_REPLY_BYTES = 2**24
_PASSING = (408, 409, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class ServerPlayer:
    url: str
    """The base, such as http://127.0.0.1:8000/v1."""
    model: str
    seat: Seat

    def __post_init__(self) -> None:
        require(self.url.startswith(("http://", "https://")), f"the server must be an http(s) URL, not {self.url!r}")

    def answer(self, asks: Sequence[Ask]) -> list[Completion | PromptTooLong]:
        from multiprocessing.pool import ThreadPool  # its threads, unlike an executor's, do not hold up Ctrl-C

        with ThreadPool(CONCURRENT_REQUESTS) as threads:
            return list(threads.imap(self._answer, asks))

    def likelihood(self, pairs: Sequence[tuple[Prompt, str]]) -> Sequence[float]:
        raise UsageError("a server cannot give the likelihood of a text; use a local model")

    def count_tokens(self, text: str) -> int:
        raise UsageError("a server cannot count tokens; use a local model")

    def _answer(self, ask: Ask) -> Completion | PromptTooLong:
        reply = self._post(
            {
                "model": self.model,
                "messages": [{"role": role, "content": text} for role, text in ask.prompt.messages],
                "max_tokens": self.seat.max_tokens,
                "temperature": self.seat.temperature,
                "top_p": self.seat.top_p,
                "seed": ask.seed % 2**31,
            }
        )
        if isinstance(reply, PromptTooLong):
            return reply
        try:
            choice = json.loads(reply)["choices"][0]
            text = (choice["message"]["content"] or "").encode(errors="replace").decode()
            return Completion(text, choice.get("finish_reason") == "length", opened=False)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"{self.url} did not answer with a chat completion: {reply[:200]!r}") from None

    def _post(self, body: dict[str, Any]) -> bytes | PromptTooLong:
        from http.client import HTTPException  # slow to import, and most commands have no use for them
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        address = f"{self.url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        request = Request(address, json.dumps(body).encode(), {"Content-Type": "application/json"})
        if key := os.environ.get(KEY_VARIABLE, "").strip():
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        for pause in (0, *RETRY_SECONDS):
            time.sleep(pause)
            try:
                with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
                    return bytes(response.read(MAX_REPLY_BYTES))
            except HTTPError as error:
                with error:
                    detail = error.read(500).decode(errors="replace")
                cause = f"HTTP {error.code}: {detail.replace(key, '[key]') if key else detail}"
                if error.code == 400 and "context" in detail.lower():  # how OpenAI, vLLM and llama.cpp all put it
                    return PromptTooLong(cause)
                if error.code not in _PASSING:
                    break
            except (OSError, HTTPException) as error:
                cause = str(error)
        raise UsageError(f"{address} failed with {cause}\nCheck the address, --model and the key in {KEY_VARIABLE}.")
