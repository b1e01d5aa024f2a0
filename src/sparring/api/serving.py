"""Serving a run's model over HTTP."""

import os
import re
from importlib.util import find_spec

from sparring.api.opening import prepare_torch, reopen
from sparring.errors import require
from sparring.paths import StrPath, home_expanded
from sparring.runs.folder import RunFolder


def serve(run: StrPath, *, port: int = 8000, checkpoint: str | int = "best", rate: int = 600) -> None:
    """Answers on loopback until it is interrupted. `rate` is in requests a minute, and port 0 takes a free one."""
    require(0 <= port < 2**16, "port must be from 0 to 65535")
    require(rate > 0, "rate must be positive")
    key = os.environ.get("SPARRING_API_KEY", "").strip()
    require(re.fullmatch(r"[!-~]*", key), "SPARRING_API_KEY must be printable ASCII, without spaces")
    folder = RunFolder(home_expanded(run))
    experiment = reopen(folder).experiment()
    folder.verified(folder.choose(str(checkpoint))[0])
    require(
        find_spec("fastapi") and find_spec("uvicorn"), 'serving needs FastAPI; install it with: pip install ".[serve]"'
    )
    prepare_torch()
    from sparring.workflows.serving.app import serve

    serve(experiment, folder, str(checkpoint), port, rate, key)
