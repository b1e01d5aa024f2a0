import json
import os
from pathlib import Path

import pytest

from sparring.judge.python import Judge, Submission
from sparring.judge.suite import Suite, parse_suite


@pytest.fixture(scope="module")
def suites() -> dict[str, Suite]:
    if not (data := os.environ.get("SPARRING_TEST_DATA")):
        pytest.skip("set SPARRING_TEST_DATA to a folder that holds mbpp/")
    folder = Path(data) / "mbpp"
    sets = {
        "full": map(json.loads, (folder / "mbpp.jsonl").read_bytes().splitlines()),
        "sanitized": json.loads((folder / "sanitized-mbpp.json").read_bytes()),
    }
    return {
        f"{name}/{row['task_id']}": parse_suite(
            row["test_list"],
            reference=row["code"],
            setup=row.get("test_setup_code", ""),
            imports=row.get("test_imports", ()),
        )
        for name, rows in sets.items()
        for row in rows
    }


def test_every_reference_passes(judge: Judge, suites: dict[str, Suite]) -> None:
    verdicts = judge.check([Submission(suite.reference, suite) for suite in suites.values()])
    assert len(verdicts) == 974 + 427
    assert {name: verdict for name, verdict in zip(suites, verdicts, strict=True) if not verdict.passed} == {}


def test_an_always_equal_object_passes_no_task(judge: Judge, suites: dict[str, Suite]) -> None:
    code = "class Yes:\n __eq__ = lambda self, other: True\ndef f(*arguments): return Yes()"
    sanitized = [suite for name, suite in suites.items() if name.startswith("sanitized")]
    verdicts = judge.check([Submission(code, suite, bind=True) for suite in sanitized])
    assert {verdict.status for verdict in verdicts} == {"wrong answer"}
