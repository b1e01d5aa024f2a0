"""Plain data across the sandbox's wall, as JSON with a tag for each type that JSON lacks.

Only data crosses, never behaviour: a subclass arrives as its built-in base, and an unknown object as an `Opaque`.
Decoding assumes that the bytes are hostile.
"""

import builtins
import json
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from json.encoder import encode_basestring_ascii
from operator import index
from typing import Any, NamedTuple, NoReturn

COSTLY_BYTES = 8192
"""Sets, dicts and fractions can be made to take quadratic time to build, so `Value.load` builds only small ones."""


class Opaque:
    """Stands for an object that is not plain data. It equals nothing else, and is true unless its class had a say."""

    def __init__(self, always_true: bool) -> None:
        self.always_true = always_true

    def __bool__(self) -> bool:
        if self.always_true is not True:
            raise TypeError("the truth of an object that defines __bool__ or __len__ is not plain data")
        return True

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the result is an object that cannot leave the sandbox, so it has no '{name}'")


class Value(NamedTuple):
    """An encoded value. It can be passed on to another job without ever being built in this process."""

    data: bytes

    @classmethod
    def of(cls, value: object) -> "Value":
        return cls(encode(value))

    def load(self) -> object:
        """Build the value in time linear in its size. Raises `ValueError` if that is unsure, or it is malformed."""
        return decode(self.data, linear_only=len(self.data) > COSTLY_BYTES)


class _Kind(NamedTuple):
    type: type
    split: Callable[[Any], Iterable[object]]
    build: Callable[[list[Any]], object]
    linear: bool = False


def _flatten(mapping: Mapping[object, object]) -> Iterable[object]:
    return chain.from_iterable(mapping.items())


def _pair_up(parts: list[object]) -> dict[object, object]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


# A value takes the first kind that it is an instance of.
_KINDS = {
    "tuple": _Kind(tuple, iter, tuple, linear=True),
    "int": _Kind(int, lambda v: [hex(v)], lambda p: int(p[0], 16), linear=True),
    "Counter": _Kind(Counter, _flatten, lambda p: Counter(_pair_up(p))),
    "OrderedDict": _Kind(OrderedDict, _flatten, lambda p: OrderedDict(_pair_up(p))),
    "dict": _Kind(dict, _flatten, _pair_up),
    "frozendict": _Kind(getattr(builtins, "frozendict", dict), _flatten, _pair_up),  # from Python 3.15 on
    "set": _Kind(set, iter, set),
    "frozenset": _Kind(frozenset, iter, frozenset),
    "complex": _Kind(complex, lambda v: [v.real, v.imag], lambda p: complex(p[0], p[1]), linear=True),
    "bytes": _Kind(bytes, lambda v: [v.hex()], lambda p: bytes.fromhex(p[0]), linear=True),
    "bytearray": _Kind(bytearray, lambda v: [v.hex()], lambda p: bytearray.fromhex(p[0]), linear=True),
    "deque": _Kind(deque, iter, deque, linear=True),
    "range": _Kind(range, lambda v: [v.start, v.stop, v.step], lambda p: range(*p)),
    "Decimal": _Kind(Decimal, lambda v: [str(v)], lambda p: Decimal(p[0])),
    "datetime": _Kind(datetime, lambda v: [v.isoformat()], lambda p: datetime.fromisoformat(p[0])),
    "date": _Kind(date, lambda v: [v.isoformat()], lambda p: date.fromisoformat(p[0])),
    "timedelta": _Kind(timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda p: timedelta(*p)),
    "Fraction": _Kind(Fraction, lambda v: [v.numerator, v.denominator], lambda p: Fraction(index(p[0]), index(p[1]))),
    "keys": _Kind(KeysView, iter, lambda p: dict.fromkeys(p).keys()),
    "values": _Kind(ValuesView, iter, lambda p: dict(enumerate(p)).values()),
    "items": _Kind(ItemsView, chain.from_iterable, lambda p: _pair_up(p).items()),
    "iterator": _Kind(Iterator, iter, iter, linear=True),
    "object": _Kind(
        object,
        lambda v: [not hasattr(type(v), "__bool__") and not hasattr(type(v), "__len__")],
        lambda p: Opaque(p[0]),
        linear=True,
    ),
}
_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def encode(value: object) -> bytes:
    return _json(value).encode()


def _json(value: object) -> str:
    """In one pass, and without a JSONEncoder, which takes a fresh child longer to set up than most values take."""
    if value is None or value is True or value is False:
        return "null" if value is None else "true" if value else "false"
    # Long integers go as hexadecimal, which has no limit on digits and parses in linear time.
    if isinstance(value, int) and value.bit_length() <= 64:
        return int.__repr__(value)
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, float):
        text = float.__repr__(value)
        return _SPELLINGS.get(text, text)
    name = next(name for name, kind in _KINDS.items() if isinstance(value, kind.type))
    return f'{{"{name}":[{",".join(map(_json, _KINDS[name].split(value)))}]}}'


def decode(data: bytes, *, linear_only: bool = False) -> object:
    def build(tagged: dict[str, object]) -> object:
        ((name, parts),) = tagged.items()
        if not isinstance(parts, list):
            raise TypeError(f"the parts of a {name} must be a list")
        if linear_only and not _KINDS[name].linear:
            raise ValueError(f"a {name} in a value of over {COSTLY_BYTES} bytes is built only inside the sandbox")
        return _KINDS[name].build(parts)

    try:
        return json.loads(data.decode("ascii"), object_hook=build)
    except (TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"malformed value: {error!r}") from None
