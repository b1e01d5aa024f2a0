import os

import pytest

from sparring.judge.python import Judge
from sparring.sandbox import Sandbox, SandboxSettings

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def judge():
    with Sandbox(SandboxSettings(workers=2)) as sandbox:
        yield Judge(sandbox)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a tiny random Llama."""
    from tests import tiny  # loads torch, which most tests do not need

    return tiny.make_model(tmp_path_factory.mktemp("model"))
