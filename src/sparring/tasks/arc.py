"""Parses one task file in the JSON format of ARC and of the contest. A file is valid as a whole, or refused."""

import json
from functools import lru_cache

from sparring.errors import UsageError, require
from sparring.judge.pairs import Pairs, grid_shape, grid_text

SECTIONS = ("train", "test", "arc-gen")
REQUIRED = ("train", "test")
MAX_SIDE = 256

_Sections = dict[str, list[str]]  # each section's grids as text: input, output, input, ...

_ROW_ENDS = bytes.maketrans(b"]", b"\n")
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def parse_task(data: bytes, file: str) -> tuple[Pairs, int]:
    """All pairs in contest order, and how many of them are `train` pairs. `file` is the name that errors give."""
    sections = _as_published(data.rstrip(b"\r\n")) or _from_json(data, file)
    for name in REQUIRED:
        require(sections.get(name), f"{file}: '{name}' is missing or has no pairs")
    grids = [grid for name in SECTIONS for grid in sections.get(name, ())]
    return Pairs(tuple(grids[::2]), tuple(grids[1::2])), len(sections["train"]) // 2


def _as_published(data: bytes) -> _Sections | None:
    """Read a valid file that is laid out as `json.dumps` writes it, without building an object for each cell.

    Dropping the punctuation leaves the grids' text. That reading is right if the file that such grids would make is
    this one, digits aside.
    """
    words = data.translate(_ROW_ENDS, b"[,: {}").decode("latin-1").split('"')
    sections: _Sections = {}
    grids: list[str] = []
    for key, text in zip(words[1::2], words[2::2], strict=False):
        if key in SECTIONS:
            grids = sections[key] = []
        else:
            grids.append(text.rstrip("\n"))
    layouts = []
    for name, grids in sections.items():
        blanks = [_blank(grid_shape(grid)) for grid in grids]
        if len(blanks) % 2 or not all(blanks):
            return None
        pairs = [b'{"input": %b, "output": %b}' % pair for pair in zip(blanks[::2], blanks[1::2], strict=True)]
        layouts.append(b'"%b": [%b]' % (name.encode(), b", ".join(pairs)))
    return sections if data.translate(_ZEROS) == b"{%b}" % b", ".join(layouts) else None


@lru_cache(maxsize=2048)
def _blank(shape: tuple[int, int]) -> bytes:
    """A grid of zeros as JSON, or nothing if the shape is not allowed."""
    height, width = shape
    return json.dumps([[0] * width] * height).encode() if min(shape) > 0 and max(shape) <= MAX_SIDE else b""


def _from_json(data: bytes, file: str) -> _Sections:
    try:
        task = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: not valid JSON ({error})") from None
    require(isinstance(task, dict), f"{file}: a task must be a JSON object with 'train' and 'test'")
    for key in task:  # ignoring such a section would pass programs that fail on it
        meant = key.strip().lower().replace("_", "-").replace("arcgen", "arc-gen")
        require(key == meant or meant not in SECTIONS, f"{file}: rename '{key}' to '{meant}'")
    return {name: _section(task[name], f"{file}: {name}") for name in SECTIONS if task.get(name) is not None}


def _without_repeats(items: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in items:
        if key in fields:
            raise ValueError(f"the key '{key:.40}' stands twice in one object")
        fields[key] = value
    return fields


def _section(pairs: object, where: str) -> list[str]:
    if not isinstance(pairs, list):
        raise UsageError(f"{where} must be a list of pairs")
    grids = []
    for number, pair in enumerate(pairs, 1):
        for side in ("input", "output"):
            require(isinstance(pair, dict) and side in pair, f"{where} pair {number} has no '{side}'")
            grids.append(_grid(pair[side], f"{where} pair {number}, {side}"))
    return grids


def _grid(rows: object, where: str) -> str:
    if not isinstance(rows, list) or not rows or not all(isinstance(row, list) and row for row in rows):
        raise UsageError(f"{where}: a grid must be a list of rows, none empty, not {json.dumps(rows):.40}")
    height, width = len(rows), len(rows[0])
    require(max(height, width) <= MAX_SIDE, f"{where}: {height}x{width} is above the limit of {MAX_SIDE} a side")
    for number, row in enumerate(rows, 1):
        require(len(row) == width, f"{where}: row {number} has {len(row)} cells, but row 1 has {width}")
        for cell in row:
            if type(cell) is not int or not 0 <= cell <= 9:
                raise UsageError(f"{where}: row {number} holds {json.dumps(cell):.40}; cells are integers from 0 to 9")
    return grid_text(rows)
