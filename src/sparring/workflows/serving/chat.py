"""OpenAI's chat completions, as far as a plain language model can answer them."""

import json
import time
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, Literal
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sparring.errors import UsageError, require
from sparring.rollout.players import Completion, Prompt, Seat

MAX_TOKENS, DEFAULT_TOKENS = 4096, 512
Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
Stop = Annotated[str, Field(min_length=1, max_length=100)]


class Part(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)


class ChatRequest(BaseModel):
    """Any other field is refused, as ignoring it could give a wrong answer."""

    model_config = ConfigDict(extra="forbid")

    messages: list[Message] = Field(min_length=1, max_length=256)
    max_completion_tokens: Tokens | None = None
    max_tokens: Tokens | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    stop: Stop | Annotated[list[Stop], Field(max_length=4)] | None = None
    seed: int | None = None
    n: int | None = Field(None, ge=1, le=16)
    stream: bool | None = None
    frequency_penalty: Literal[0] | None = None
    presence_penalty: Literal[0] | None = None
    logprobs: Literal[False] | None = None
    tools: list[None] | None = Field(None, max_length=0)
    response_format: dict[Literal["type"], Literal["text"]] | None = None
    model: str | None = None
    user: str | None = None
    stream_options: dict[str, Any] | None = None

    @classmethod
    def read(cls, body: bytes) -> "ChatRequest":
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(f"{'.'.join(map(str, first['loc'])) or 'the request'}: {first['msg']}") from None

    def seat(self) -> Seat:
        tokens = self.max_completion_tokens or self.max_tokens or DEFAULT_TOKENS
        temperature = 1.0 if self.temperature is None else self.temperature
        return Seat("frozen", None, tokens, temperature if temperature >= 1e-5 else 0.0, top_p=self.top_p or 1.0)

    def prompt(self) -> Prompt:
        """Neighbouring messages of one role become one."""
        runs = groupby(self.messages, lambda message: message.role.replace("developer", "system"))
        turns = [(role, "\n\n".join(message.text for message in run)) for role, run in runs]
        system = turns.pop(0)[1] if turns[0][0] == "system" else None
        roles, texts = [role for role, _ in turns], [text for _, text in turns]
        require(
            roles == ["user", "assistant"] * (len(roles) // 2) + ["user"],
            "messages: after any system message, user and assistant must take turns, from a user to a user",
        )
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())
        return Prompt(texts[-1], system, tuple(zip(texts[:-1:2], texts[1::2], strict=True)), stop=stop)


def reply(model: str, answers: Sequence[Completion]) -> dict[str, Any]:
    records = [answer.tokens for answer in answers if answer.tokens]
    read, written = len(records[0].prompt), sum(len(record.completion) for record in records)
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": answer.text},
            "finish_reason": "length" if answer.cut_off else "stop",
        }
        for index, answer in enumerate(answers)
    ]
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": choices,
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def as_events(whole: dict[str, Any]) -> str:
    """A stream of one chunk."""
    choices = [{"delta" if key == "message" else key: part for key, part in each.items()} for each in whole["choices"]]
    return f"data: {json.dumps(whole | {'object': 'chat.completion.chunk', 'choices': choices})}\n\ndata: [DONE]\n\n"
