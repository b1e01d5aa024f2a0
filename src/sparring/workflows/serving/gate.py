"""What every request passes first: the key, the limits, and the audit log."""

import hmac
import logging
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime
from math import ceil
from pathlib import Path
from time import monotonic

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from sparring.errors import UsageError
from sparring.runs.logs import append_rows

MAX_BODY_BYTES = 8 * 2**20
MAX_WAITING = 64

log = logging.getLogger(__name__)


class Refusal(Exception):
    def __init__(self, status: int, message: str, retry_seconds: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_seconds = status, retry_seconds

    def response(self) -> Response:
        """In OpenAI's form."""
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": "rate_limit_error" if self.status == 429 else kind}
        headers = {"Retry-After": str(ceil(self.retry_seconds))} if self.retry_seconds else {}
        return JSONResponse({"error": error}, self.status, headers)


class Gate:
    def __init__(self, key: str, per_minute: int, routes: Collection[str], audit: Path) -> None:
        self._key, self._per_minute, self._routes, self._audit = key.encode(), per_minute, routes, audit
        self._allowance, self._counted, self._waiting = float(per_minute), monotonic(), 0

    async def __call__(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        started = monotonic()
        try:
            self._admit(request)
            self._waiting += 1
            try:
                response = await answer(request)
            finally:
                self._waiting -= 1
        except Refusal as refusal:
            response = refusal.response()
        except Exception:
            log.exception("A request failed")
            response = Refusal(500, "the server failed; its terminal says why").response()
        row = {  # nothing that the client wrote, as any of it could be a secret
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "route": request.scope["path"] if request.scope["path"] in self._routes else None,
            "status": response.status_code,
            "seconds": round(monotonic() - started, 3),
        }
        try:
            append_rows(self._audit, [row])
        except UsageError as error:
            return Refusal(503, str(error)).response()
        return response

    def _admit(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if not (hmac.compare_digest(key.strip().encode("latin-1"), self._key) and scheme.lower() == "bearer"):
            raise Refusal(401, "give the server's API key, as 'Authorization: Bearer KEY'")
        if self._waiting >= MAX_WAITING:
            raise Refusal(429, f"{MAX_WAITING} requests are already waiting", 1)
        now, rate = monotonic(), self._per_minute / 60
        self._allowance, self._counted = min(self._per_minute, self._allowance + (now - self._counted) * rate), now
        if self._allowance < 1:
            raise Refusal(429, f"the limit is {self._per_minute} requests a minute", (1 - self._allowance) / rate)
        self._allowance -= 1


async def limited_body(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(413, f"a request may be at most {MAX_BODY_BYTES >> 20} MiB")
    return bytes(body)
