"""A player that answers by a function, and keeps all that it was shown."""

from sparring.rollout.players import Completion, Tokens


class Scripted:
    def __init__(self, reply, *, learns=False, count=lambda text: len(text.split()), likelihood=lambda text: -1.0):
        self._reply, self._likelihood = reply, likelihood
        self._tokens = Tokens((), (), (), 1.0) if learns else None
        self.count_tokens = count
        self.batches = []

    def answer(self, asks):
        self.batches.append(list(asks))
        replies = [self._reply(ask.prompt) for ask in asks]
        return [Completion(reply, tokens=self._tokens) if isinstance(reply, str) else reply for reply in replies]

    def likelihood(self, pairs):
        return [self._likelihood(prompt.text) for prompt, _ in pairs]
