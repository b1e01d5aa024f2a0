"""Reads a CSV table of the fewest bytes in which each golf task is known to have been solved."""

import csv
import io
import re

from sparring.errors import UsageError, require
from sparring.paths import StrPath, home_expanded

MAX_BYTES = 16 * 2**20
TASK_COLUMNS = ("task", "taskid")
BYTES_COLUMNS = ("bestbytes", "bestknown", "bytes")
ARC_COLUMN = "arcid"

_Row = tuple[int, dict[str, str]]  # the line, and the cells by column


def read_best_known(path: StrPath) -> dict[str, int]:
    """Bytes by task id, and also by ARC id where the table has that column. A task with no bytes is left out."""
    best: dict[str, int] = {}
    for line, cells in _rows(_text(path), str(path)):
        task, length = (next(cells[name] for name in names if name in cells) for names in (TASK_COLUMNS, BYTES_COLUMNS))
        if not length:
            continue
        where = f"{path}, line {line}"
        count = _whole(length)
        if not count:
            raise UsageError(f"{where}: bytes must be a whole number above 0, without separators, not '{length:.40}'")
        require(task, f"{where}: the task is missing")
        number = _whole(task.lower().removeprefix("task")) if len(task) != 8 else None  # an ARC id may be all digits
        for task_id in filter(None, (task if number is None else f"task{number:03}", cells.get(ARC_COLUMN))):
            require(best.setdefault(task_id, count) == count, f"{where}: {task_id} is already listed with other bytes")
    require(best, f"{path}: the table has no rows")
    return best


def _whole(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,7})([.,]00?)?", text)  # 1.000 may be a thousand
    return int(match[1]) if match else None


def _text(path: StrPath) -> str:
    try:
        with home_expanded(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    require(len(data) <= MAX_BYTES, f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    return data.decode("utf-8-sig", "replace")  # the columns that count are ASCII


def _rows(text: str, file: str) -> list[_Row]:
    """The rows below the header, with whichever delimiter gives one."""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for header in reader:
                names = [re.sub(r"[\s_-]", "", name.lower()) for name in header]
                if set(names) & set(TASK_COLUMNS) and set(names) & set(BYTES_COLUMNS):
                    return [(reader.line_num, _cells(names, row, f"{file}, line {reader.line_num}")) for row in reader]
        except csv.Error as error:
            raise UsageError(f"{file}, line {reader.line_num}: {error}") from None
    raise UsageError(f"{file}: found no header with the columns 'task' and 'best_bytes'; save the table as UTF-8 CSV")


def _cells(names: list[str], row: list[str], where: str) -> dict[str, str]:
    cells = [cell.strip() for cell in row]
    require(not any(cells[len(names) :]), f"{where}: the row has more cells than the header")
    return dict(zip(names, cells + [""] * len(names), strict=False))
