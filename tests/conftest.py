import os
import shutil

import pytest

from sparring.judge.python import Judge
from sparring.sandbox import Sandbox, SandboxSettings

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def judge():
    with Sandbox(SandboxSettings(workers=2)) as sandbox:
        yield Judge(sandbox)


@pytest.fixture(scope="session")
def contest_python():
    """The system's own comes first, as a version manager's command may refuse to start in this folder."""
    return shutil.which("python3.11", path=os.defpath + os.pathsep + os.environ["PATH"]) or pytest.skip(
        "no Python 3.11"
    )


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a tiny random Llama."""
    from tests import tiny  # loads torch, which most tests do not need

    return tiny.make_model(tmp_path_factory.mktemp("model"))
