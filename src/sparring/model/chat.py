"""Turns conversations into token ids and back. Only the chat template can produce a control token, never a message."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer

from sparring.model.packing import Ids

SLOT = "\ue000"  # stands for a message while the template is rendered


def text_tokenizer(tokenizer: Any) -> Tokenizer:
    """One that gives no control token."""
    # `split_special_tokens` is not enough: models add control tokens, such as <tool_call>, that are not "special".
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    spec |= {"truncation": None, "padding": None}
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["content"].isspace()]
    return Tokenizer.from_str(json.dumps(spec))


class Chat:
    def __init__(self, tokenizer: Any, model: Any) -> None:
        self.tokenizer = tokenizer
        self._frames: dict[tuple[str, ...], list[Ids]] = {}
        self._text = text_tokenizer(tokenizer)
        self._encode_again = lru_cache(32)(self.encode)  # instructions and examples recur in prompt after prompt

        config = model.config.get_text_config()
        self.context: int = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
        declared = [getattr(source, "eos_token_id", None) for source in (tokenizer, config, model.generation_config)]
        self.stop_ids = {i for ids in declared if ids is not None for i in ([ids] if isinstance(ids, int) else ids)}
        # Some models declare their end-of-turn token nowhere but in the template.
        after_answer = self._frame(("user", "assistant", "user"))[2]
        self.stop_ids |= set(after_answer[:1]) & {i for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        self.end_of_turn = next((i for i in after_answer if i in self.stop_ids), tokenizer.eos_token_id)

    def encode(self, text: str) -> Ids:
        return tuple(self._text.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of a completion, without the stop token that ends it."""
        ids = ids[:-1] if ids and ids[-1] in self.stop_ids else ids
        return str(self.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False))

    def prompt(self, messages: Sequence[tuple[str, str]], opening: str = "") -> Ids:
        """The ids of (role, text) messages, up to where the model continues the `opening` of its answer."""
        try:
            ids, *joints = self._frame(tuple(role for role, _ in messages))
        except TemplateError:
            if messages[0][0] != "system":
                raise
            (_, instruction), (role, question), *rest = messages  # some templates refuse the system role
            return self.prompt([(role, f"{instruction}\n\n{question}"), *rest], opening)
        for (_, text), joint in zip(messages, joints, strict=True):
            ids += self._encode_again(text) + joint
        return ids + self._encode_again(opening)

    def _frame(self, roles: tuple[str, ...]) -> list[Ids]:
        """The template's tokens before, between and after messages with these roles."""
        if roles not in self._frames:
            tokenizer = self.tokenizer
            if tokenizer.chat_template:
                slots = [{"role": role, "content": SLOT} for role in roles]
                text = tokenizer.apply_chat_template(slots, tokenize=False, add_generation_prompt=True)
            else:
                text = (tokenizer.bos_token or "") + f"{SLOT}\n\n" * len(roles)
            self._frames[roles] = [tuple(tokenizer.encode(part, add_special_tokens=False)) for part in text.split(SLOT)]
        return self._frames[roles]
