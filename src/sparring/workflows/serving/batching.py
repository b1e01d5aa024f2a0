"""Gathers concurrent requests into batches for the one thread that owns the model, and remembers fixed answers."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Self

BATCH = 32
GATHER_SECONDS = 0.005
REMEMBERED = 1024


@dataclass(frozen=True)
class Order:
    kind: Hashable
    """Orders of one kind are served together."""
    item: Any
    future: Future[Any] = field(default_factory=Future)


class Batcher:
    def __init__(self, serve: Callable[[Any, Sequence[Any]], Sequence[Any]]) -> None:
        """`serve(kind, items)` returns a result, or an exception, for each item."""
        self._serve = serve
        self._queue: SimpleQueue[Order | None] = SimpleQueue()
        self._known: OrderedDict[str, Future[Any]] = OrderedDict()
        self._thread = Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.put(None)
        self._thread.join()

    def submit(self, kind: Hashable, item: Any, key: str | None) -> Future[Any]:
        """From one thread. Orders with the same `key` share one result, even while it is being worked out."""
        future = self._known.pop(key, None) if key else None
        if not future or (future.done() and future.exception()):
            order = Order(kind, item)
            future = order.future
            future.set_running_or_notify_cancel()  # so that one client who leaves cannot cancel it for the others
            self._queue.put(order)
        if key:
            self._known[key] = future
            if len(self._known) > REMEMBERED:
                self._known.popitem(last=False)
        return future

    def _work(self) -> None:
        while True:
            orders = [self._queue.get()]
            try:
                while orders[-1] and len(orders) < BATCH:
                    orders.append(self._queue.get(timeout=GATHER_SECONDS))
            except Empty:
                pass
            batches = defaultdict(list)
            for order in filter(None, orders):
                batches[order.kind].append(order)
            for batch in batches.values():
                self._settle(batch)
            if orders[-1] is None:
                return

    def _settle(self, batch: Sequence[Order]) -> None:
        try:
            results = self._serve(batch[0].kind, [order.item for order in batch])
        except Exception as error:
            if batch[1:]:  # one bad order must not fail the others
                for order in batch:
                    self._settle([order])
                return
            results = [error]
        for order, result in zip(batch, results, strict=True):
            (order.future.set_exception if isinstance(result, Exception) else order.future.set_result)(result)
