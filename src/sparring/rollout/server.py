"""A player behind an OpenAI-compatible chat endpoint."""

import json
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparring.errors import UsageError
from sparring.judge.extract import FENCE, extract_code
from sparring.rollout.players import KEY_VARIABLE, Ask, Completion, Prompt, PromptTooLong, Seat

CONCURRENT_REQUESTS = 16
TIMEOUT_SECONDS = 600
RETRY_SECONDS = (1, 4, 16)
MAX_REPLY_BYTES = 2**24
_PASSING = (408, 409, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class ServerPlayer:
    seat: Seat
    counter: Callable[[str], int] | None = None

    def answer(self, asks: Sequence[Ask]) -> list[Completion | PromptTooLong]:
        from multiprocessing.pool import ThreadPool  # its threads, unlike an executor's, do not hold up Ctrl-C

        with ThreadPool(CONCURRENT_REQUESTS) as threads:
            return list(threads.imap(self._answer, asks))

    def likelihood(self, pairs: Sequence[tuple[Prompt, str]]) -> Sequence[float]:
        raise UsageError("a server cannot give the likelihood of a text; use a local model")

    def count_tokens(self, text: str) -> int:
        if not self.counter:
            raise UsageError("this game counts the tokens of a seat with a server, so set its seats.NAME.tokenizer")
        return self.counter(text)

    def _answer(self, ask: Ask) -> Completion | PromptTooLong:
        prompt, room = ask.prompt, self.seat.max_tokens
        if prompt.opening not in ("", FENCE):  # any model fences its code unasked
            prompt = replace(prompt, text=f"{prompt.text}\n\nBegin your answer with: {prompt.opening}")
            room += len(prompt.opening.encode())
        reply = self._post(
            {
                "model": self.seat.model,
                "messages": [{"role": role, "content": text} for role, text in prompt.messages],
                "max_tokens": room,
                "temperature": self.seat.temperature,
                "top_p": self.seat.top_p,
                "seed": ask.seed % 2**31,
                **({"top_k": self.seat.top_k} if self.seat.top_k else {}),  # not OpenAI's, but most others know it
            }
        )
        if isinstance(reply, PromptTooLong):
            return reply
        try:
            choice = json.loads(reply)["choices"][0]
            text = (choice["message"]["content"] or "").encode(errors="replace").decode()
            return continuation(ask.prompt, text, choice.get("finish_reason") == "length")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"{self.seat.server} did not answer with a chat completion: {reply[:200]!r}") from None

    def _post(self, body: dict[str, Any]) -> bytes | PromptTooLong:
        from http.client import HTTPException  # slow to import, and most commands have no use for them
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        address = f"{str(self.seat.server).rstrip('/').removesuffix('/chat/completions')}/chat/completions"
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
        raise UsageError(
            f"{address} failed with {cause}\nCheck the address, the model's name and the key in {KEY_VARIABLE}."
        )


def continuation(prompt: Prompt, answer: str, cut_off: bool) -> Completion:
    """A whole answer as if it had gone on from the prompt's opening, which the protocol has no place for."""
    if prompt.opening.endswith(FENCE):
        return Completion(extract_code(answer), cut_off, whole=True)
    words, fence, _ = prompt.opening.partition("```")
    _, begun, rest = answer.partition(words.strip()) if words.strip() else ("", "", "")
    text = rest.removeprefix(words[len(words.rstrip()) :]) if begun else answer.lstrip("\n")
    if fence:  # without the opening's words, an earlier block may only quote the question
        blocks = re.findall(r"```[a-z]*+[ \t]*\n(.*?)(?:```|\Z)|```(.+?)```", text, re.DOTALL)
        text = "".join(blocks[0 if begun else -1]) if blocks else text.removeprefix(" ")
    return Completion(prompt.stopped(text), cut_off)
