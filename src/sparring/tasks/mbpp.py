"""MBPP (Austin et al. 2021, CC-BY-4.0): fetching it, recognising it, and its official splits."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparring.errors import UsageError, require
from sparring.tasks.rows import MAX_BYTES, Row, parse_rows, read_rows
from sparring.tasks.splits import SplitName


@dataclass(frozen=True)
class Edition:
    url: str
    size: int  # tasks


_UPSTREAM = "https://raw.githubusercontent.com/google-research/google-research/master/mbpp"
EDITIONS = {
    "mbpp": Edition(f"{_UPSTREAM}/mbpp.jsonl", 974),
    "mbpp-sanitized": Edition(f"{_UPSTREAM}/sanitized-mbpp.json", 427),
}
TIMEOUT_SECONDS = 30

_IDS = frozenset(map(str, range(1, 975)))
_OFFICIAL: Mapping[SplitName, range] = {"test": range(11, 511), "validation": range(511, 601), "train": range(601, 975)}

# The fingerprint and id of one task in every sixteen, where possible one that both editions word alike.
LANDMARKS = {
    "34befd1bf5": 18, "7839629e91": 31, "19262acc46": 58, "a6520935ce": 63, "3e029f4c79": 75, "7ed440eff6": 98,
    "3fff3c84e7": 119, "01dd6d8ce3": 125, "23da533afa": 145, "514dd2a46b": 161, "635263b11d": 172, "da36a71ff1": 188,
    "212a7b526a": 207, "6ef4b61ca2": 226, "c4c3e971c5": 244, "05564917a3": 252, "91e0386fa0": 281, "daa34267ab": 291,
    "94a1a70499": 300, "7d287be34c": 320, "055f00554f": 342, "f5142f78e3": 348, "146d9f0554": 364, "11fe121156": 392,
    "baa658e982": 401, "fdcc9f7060": 419, "673c7aab59": 433, "5ef99a831c": 445, "d0b1345af1": 468, "0d244004f3": 476,
    "090b85a618": 493, "88f8a41a93": 510, "2795782dbe": 523, "c02d09c068": 539, "aecc5c36a6": 569, "3d3b1ff802": 577,
    "083fadf8ab": 591, "bec9b1fdd7": 617, "0c7a6cf540": 630, "80f2c17aaa": 639, "8680f9bed9": 652, "077f4b05e7": 676,
    "722d22862c": 689, "ab341080ae": 711, "c4226ea21e": 730, "4ca64ffb1e": 733, "1129675df8": 755, "a3ad521fa6": 776,
    "15fa693ae0": 790, "439317cdda": 797, "050b8bbaf9": 815, "a315e797a6": 840, "e049809c2c": 844, "eda1f60798": 863,
    "3109cec91a": 879, "9ae85b624d": 896, "dc19ddbd5d": 911, "f8f3eb6e36": 923, "a1681533de": 954, "d711979123": 962,
    "8489fda08d": 971,
}  # fmt: skip
_LANDMARKS_NEEDED = 2  # one could be a coincidence, or a borrowed example


def fingerprint(description: str) -> str:
    """A short hash that ignores case, spacing and the final full stop."""
    words = " ".join(description.casefold().split()).rstrip(".")
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:10]


def official_splits(descriptions: Mapping[str, str], file: str) -> dict[str, SplitName] | None:
    """The split of each id if these tasks are MBPP's, else None. The prompting tasks, 1 to 10, get none."""
    found = {i: str(LANDMARKS[mark]) for i, text in descriptions.items() if (mark := fingerprint(text)) in LANDMARKS}
    if len(found) < _LANDMARKS_NEEDED:
        return None
    strangers = [i for i in descriptions if i not in _IDS or found.get(i, i) != i]
    if strangers:
        raise UsageError(
            f"{file}: the file holds MBPP tasks, but task {strangers[0]} is renumbered or not from MBPP, so the "
            "official splits do not apply and a random split could train on test tasks; give every row a 'split'"
        )
    return {i: name for i in descriptions for name, ids in _OFFICIAL.items() if int(i) in ids}


def cache_path(edition: Edition) -> Path:
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    cache = configured if configured.is_absolute() else Path.home() / ".cache"
    return cache / "sparring" / edition.url.rpartition("/")[2]


def fetch(edition: Edition, check: Callable[[list[Row]], object]) -> list[Row]:
    """The edition's rows, from the cache if it has them. A download is cached only once `check` accepts it."""
    path = cache_path(edition)
    if path.is_file():
        with suppress(UsageError):  # a damaged copy is replaced
            return _complete(read_rows(path), edition)
    try:
        data = _download(edition.url)
        rows = _complete(parse_rows(data, edition.url), edition)
        check(rows)
        _write_atomically(path, data)
    except (OSError, UsageError) as error:
        raise UsageError(
            f"could not download MBPP to {path}: {error}\n"
            f"Get {edition.url} another way and pass its path: --tasks path/to/{path.name}"
        ) from None
    return rows


def _complete(rows: list[Row], edition: Edition) -> list[Row]:
    require(len(rows) == edition.size, f"expected {edition.size} tasks but got {len(rows)}")
    return rows


def _download(url: str) -> bytes:
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return bytes(response.read(MAX_BYTES + 1))
    except HTTPException as error:
        raise OSError(repr(error)) from error


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(data)
        draft.replace(path)
