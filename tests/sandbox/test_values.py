import builtins
import json
import re
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

from sparring.sandbox import Value


@pytest.mark.parametrize(
    "value",
    [
        [None, True, -0.0, 1.0, float("inf"), "line\né\ud800", -(2**64), 1 + 2j, b"\xff", bytearray(b"a")],
        {(1, 2): {3}, "tuple": frozenset({()}), None: [{}]},
        [Counter("aab"), OrderedDict(b=1, a=2), deque([1]), range(1, 9, 2), Decimal("1.10"), Fraction(1, 3)],
        [date(2020, 1, 2), datetime(2020, 1, 2, 3), timedelta(1, 2, 3)],
        [{1: 2}.keys(), {1: 2}.values(), {1: 2}.items()],
    ],
)
def test_plain_data_keeps_its_value_and_type(value: object) -> None:
    assert repr(Value.of(value).load()) == repr(value)


def test_integers_have_no_limit_on_digits() -> None:
    assert Value.of(7**20_000).load() == 7**20_000


def test_subclasses_arrive_as_their_base_and_iterators_as_iterators() -> None:
    pair = namedtuple("Pair", "a b")(1, 2)
    assert repr(Value.of([pair, defaultdict(int, a=1)]).load()) == "[(1, 2), {'a': 1}]"
    squares = Value.of(n * n for n in range(3)).load()
    assert squares != [0, 1, 4]
    assert list(squares) == [0, 1, 4]


@pytest.mark.skipif(not hasattr(builtins, "frozendict"), reason="it came with Python 3.15")
def test_a_frozendict_arrives_as_a_dict() -> None:
    assert Value.of(builtins.frozendict(a=1)).load() == {"a": 1}


def test_other_objects_keep_only_a_truth_that_their_class_did_not_choose() -> None:
    assert Value.of(re.match("a", "a")).load()
    with pytest.raises(TypeError):
        bool(Value.of(type("Yes", (), {"__bool__": lambda self: True})()).load())


def test_a_large_set_is_never_built_in_the_caller_but_a_large_list_is() -> None:
    colliding = [n * (2**61 - 1) for n in range(15_000)]
    assert Value.of(colliding).load() == colliding
    with pytest.raises(ValueError, match="only inside the sandbox"):
        Value(json.dumps({"set": colliding}).encode()).load()


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xff",
        b"[" * 100_000,
        b"{}",
        b'{"eval":["1"]}',
        b'{"dict":[1]}',
        b'{"set":[[]]}',
        b'{"tuple":{"range":[0,1000000000000,1]}}',
        b'{"Fraction":["1e999999999"]}',
        b'{"Fraction":[1,0]}',
    ],
    ids=lambda data: repr(data[:20]),
)
def test_malformed_bytes_raise_value_error(data: bytes) -> None:
    with pytest.raises(ValueError):
        Value(data).load()
