"""The routes, and the server around them."""

import asyncio
import secrets
import socket
from collections.abc import Hashable
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from random import Random
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response

from sparring.errors import UsageError
from sparring.rollout.players import Ask, PromptTooLong
from sparring.runs.folder import RunFolder
from sparring.runs.logs import append_rows
from sparring.workflows import display
from sparring.workflows.serving import chat
from sparring.workflows.serving.batching import Batcher
from sparring.workflows.serving.gate import Gate, Refusal, limited_body
from sparring.workflows.serving.host import Host
from sparring.workflows.settings import Experiment

MODELS, CHAT, PLAY = ROUTES = "/v1/models", "/v1/chat/completions", "/v1/play"


def serve(experiment: Experiment, folder: RunFolder, checkpoint: str, port: int, per_minute: int, key: str) -> None:
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError as error:
            raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
        append_rows(audit := folder.path / "audit.jsonl", [])
        host = Host(experiment, folder, checkpoint, stack)
        if not key:
            key = secrets.token_urlsafe(24)
            display.say(f"The API key is {key} (set SPARRING_API_KEY to choose one)")
        app = make_app(host, stack.enter_context(Batcher(host.serve)), key, per_minute, audit)
        display.say(f"Serving {host.name} at http://127.0.0.1:{listener.getsockname()[1]}/v1")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def make_app(host: Host, batcher: Batcher, key: str, per_minute: int, audit: Path) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.middleware("http")(Gate(key, per_minute, ROUTES, audit))
    for mistake in (UsageError, PromptTooLong):
        app.add_exception_handler(mistake, lambda _, error: Refusal(400, str(error)).response())
    routes = f"the routes are GET {MODELS}, POST {CHAT} and POST {PLAY}"
    for status in (404, 405):
        app.add_exception_handler(
            status, lambda _, error: Refusal(getattr(error, "status_code", 404), routes).response()
        )

    async def result(kind: Hashable, item: Any, fixed_by: bytes | None) -> Any:
        return await asyncio.wrap_future(batcher.submit(kind, item, sha256(fixed_by).hexdigest() if fixed_by else None))

    @app.get(MODELS)
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": host.name, "object": "model", "created": 0, "owned_by": "sparring"}]}

    @app.post(CHAT)
    async def complete(request: Request) -> Any:
        asked = chat.ChatRequest.read(await limited_body(request))
        seat, prompt = asked.seat(), asked.prompt()
        chance = Random(asked.seed if seat.temperature else 0)
        asks = [Ask(prompt, chance.getrandbits(63)) for _ in range(asked.n or 1)]
        fixed = asked.seed is not None or not seat.temperature
        answers = await asyncio.gather(
            *(result(seat, ask, ascii((seat, ask)).encode() if fixed else None) for ask in asks)
        )
        whole = chat.reply(host.name, answers)
        return Response(chat.as_events(whole), media_type="text/event-stream") if asked.stream else whole

    @app.post(PLAY)
    async def play(request: Request) -> Any:
        body = await limited_body(request)
        task = await asyncio.to_thread(host.experiment.game.posted_task, sha256(body).hexdigest(), body)
        return await result(None, task, b"play" + body)

    return app
