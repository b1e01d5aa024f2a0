from collections.abc import Iterator

import pytest

from sparring.sandbox import Sandbox, SandboxSettings


@pytest.fixture(scope="package", params=[True, False], ids=["landlock", "no-landlock"])
def sandbox(request: pytest.FixtureRequest) -> Iterator[Sandbox]:
    with Sandbox(SandboxSettings(memory_mb=128, output_kb=64, workers=2, landlock=request.param)) as sandbox:
        if request.param and not sandbox.landlock:
            pytest.skip("this kernel has no Landlock")
        yield sandbox
