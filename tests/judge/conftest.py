from collections.abc import Iterator

import pytest

from sparring.judge.python import Judge
from sparring.sandbox import Sandbox, SandboxSettings


@pytest.fixture(scope="package")
def judge() -> Iterator[Judge]:
    with Sandbox(SandboxSettings(workers=2)) as sandbox:
        yield Judge(sandbox)
