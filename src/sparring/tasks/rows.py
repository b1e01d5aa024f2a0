"""Reads JSON and JSON Lines files, plain or gzipped, into rows that know their file and line."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from sparring.errors import UsageError, require

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000

_GZIP_MAGIC = b"\x1f\x8b"
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")  # joined files keep their byte-order marks


@dataclass(frozen=True)
class Row:
    """One JSON object. A field set to null counts as missing."""

    file: str
    line: int
    fields: Mapping[str, object]

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self.file}, line {self.line}: {cause}")

    def task_id(self, name: str = "task_id") -> str:
        """The same id for 11, "11" and "Mbpp/11"."""
        value = self.fields.get(name)
        if type(value) is int or (isinstance(value, float) and value.is_integer()):
            return str(int(value))
        if not isinstance(value, str) or not value.strip():
            raise self._wrong(name, "a whole number or a name")
        return re.sub(r"(?i)^(?:mbpp/)?0*(?=[0-9]+$)", "", value.strip())

    def text(self, name: str, *, optional: bool = False) -> str:
        value = self.fields.get(name)
        if value is None and optional:
            return ""
        if not isinstance(value, str) or not (optional or value.strip()):
            raise self._wrong(name, "a string" if optional else "a non-empty string")
        return self._clean(name, value)

    def program(self, name: str) -> str:
        """A model's code exactly as it is. If that is empty or not even text, its verdict will say so."""
        value = self.fields.get(name)
        if not isinstance(value, str):
            raise self._wrong(name, "a string")
        return value

    def texts(self, name: str, *, optional: bool = False) -> tuple[str, ...]:
        value = self.fields.get(name)
        if value is None and optional:
            return ()
        if not isinstance(value, list) or not (optional or value) or not all(isinstance(item, str) for item in value):
            raise self._wrong(name, "a list of strings" if optional else "a non-empty list of strings")
        return tuple(self._clean(name, item).strip() for item in value)

    def _clean(self, name: str, text: str) -> str:
        if _LONE_SURROGATE.search(text):  # JSON allows it, but no tokenizer does
            raise self.error(f"'{name}' holds a broken Unicode escape (half of a surrogate pair)")
        return text.replace("\r\n", "\n")

    def _wrong(self, name: str, expected: str) -> UsageError:
        if name not in self.fields:
            return self.error(f"the field '{name}' is missing; the row has {list(self.fields)!s:.200}")
        return self.error(f"'{name}' must be {expected}, not {json.dumps(self.fields[name]):.60}")


def by_id(rows: Iterable[Row], field: str = "task_id") -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        first = found.setdefault(row.task_id(field), row)
        if first is not row:
            raise row.error(f"task id {row.task_id(field)} is already used on line {first.line}")
    return found


def read_rows(path: Path) -> list[Row]:
    try:
        _check_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # a pipe reports no size
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}; give the path of a JSON or JSON Lines file") from None
    return parse_rows(data, str(path))


def parse_rows(data: bytes, file: str) -> list[Row]:
    """The rows in `data`, at least one. `file` is the name that errors give."""
    if data.startswith(_GZIP_MAGIC):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise UsageError(f"{file}: the gzip data is damaged ({error})") from None
    _check_size(len(data), file)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{file}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    rows = list(islice(_objects(text.rstrip(), file), MAX_ROWS + 1))
    require(len(rows) <= MAX_ROWS, f"{file}: more than the limit of {MAX_ROWS:,} rows; split the file")
    require(rows, f"{file}: the file has no rows")
    return rows


def _check_size(size: int, file: str) -> None:
    require(size <= MAX_BYTES, f"{file}: larger than the limit of {MAX_BYTES // 2**20} MiB (unpacked)")


def _objects(text: str, file: str) -> Iterator[Row]:
    """Decodes one object at a time, so that the rows of an array have line numbers too."""
    is_array = text.lstrip().startswith("[")
    if is_array:
        text = text.replace("[", " ", 1)
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while True:
        gap = _BETWEEN_ROWS.match(text, end)
        assert gap is not None
        line += text.count("\n", start, gap.end())
        start = gap.end()
        where = f"{file}, line {line}"
        if start == len(text):
            require(not is_array, f"{where}: the array has no closing ']'; the file may be cut off")
            return
        if is_array and start == len(text) - 1 and text[start] == "]":
            return
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{where}: this row is not valid JSON ({error})") from None
        require(isinstance(value, dict), f"{where}: a row must be a JSON object, not {text[start:end]:.60}")
        yield Row(file, line, value)


def posted_row(name: str, data: bytes) -> Row:
    """The one row in the body of a request, with `name` as its task id."""
    require(not data.startswith(_GZIP_MAGIC), "the request is gzipped; post plain JSON")  # it would outgrow its limit
    rows = parse_rows(data, "the request")
    require(len(rows) == 1, f"the request holds {len(rows)} tasks, and must hold one")
    return replace(rows[0], fields={**rows[0].fields, "task_id": name})
