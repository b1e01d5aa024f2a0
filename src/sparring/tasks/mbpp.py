"""MBPP (Austin et al. 2021, CC-BY-4.0): fetching it, recognising it, and its official splits."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparring.errors import UsageError, require
from sparring.paths import replacing
from sparring.tasks.rows import MAX_BYTES, Row, parse_rows, read_rows
from sparring.tasks.splits import SplitName, fingerprint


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

# For one task in every sixteen, the fingerprints of its description and first assert. Most are in both editions.
LANDMARKS = {
    "34befd1bf5": 18, "f03cdffe89": 18, "7839629e91": 31, "6b5b5a46ff": 31, "737bfaf1fb": 53, "6c5791152f": 53,
    "a6520935ce": 63, "abc23706f2": 63, "40503cb52a": 90, "24d099f970": 90, "9a8f0f0fd4": 104, "ad193f94fc": 104,
    "b614c7068c": 118, "291e299573": 118, "5b02506995": 138, "8910778152": 138, "d801a92a6c": 143, "46bcb8b3c3": 143,
    "4cbd9baef6": 165, "0b90399537": 165, "635263b11d": 172, "f4d267dc3c": 172, "6991d18c5b": 190, "e60209e034": 190,
    "212a7b526a": 207, "90f0cb9836": 207, "6ef4b61ca2": 226, "f884a1947e": 226, "0e7bc9c853": 239, "2a3380bc10": 239,
    "2864d5a28b": 255, "bc9b79e3b3": 255, "5b74e79d6a": 273, "adcedeb38e": 273, "09a111cd27": 294, "849c6b45c5": 294,
    "854078d1ac": 304, "aa955c7207": 304, "f992cd7250": 330, "30e04e98de": 330, "055f00554f": 342, "50f93beaee": 342,
    "3b41b4ea79": 351, "acfa46823c": 351, "146d9f0554": 364, "101bb8ec0a": 364, "a57ab66251": 391, "d02f23c4d3": 391,
    "baa658e982": 401, "c232791205": 401, "fdcc9f7060": 419, "d31e0ce476": 419, "50163fc004": 431, "4719bd1d85": 431,
    "5ef99a831c": 445, "b988a466a7": 445, "b2add236b0": 473, "3a7d26fb81": 473, "b0a669eb90": 478, "f1954ab391": 478,
    "090b85a618": 493, "d9c2fa7b0c": 493, "88f8a41a93": 510, "2321fdd659": 510, "2795782dbe": 523, "6cfda7203e": 523,
    "c02d09c068": 539, "9c487137e4": 539, "e101ab0ced": 567, "2fa1ea3e61": 567, "7f500a9041": 579, "b6563ceb3c": 579,
    "083fadf8ab": 591, "406ee0049b": 591, "592dedc86b": 614, "8f1e7b9b75": 614, "0c7a6cf540": 630, "2691770e3c": 630,
    "80f2c17aaa": 639, "1b053177f6": 639, "8680f9bed9": 652, "cd88904c99": 652, "077f4b05e7": 676, "8cd28be8f7": 676,
    "722d22862c": 689, "aead55b8c3": 689, "01038017d0": 702, "56e2d7e406": 702, "c4226ea21e": 730, "3d293d233a": 730,
    "4ca64ffb1e": 733, "840e0481ca": 733, "1129675df8": 755, "efb721cb8c": 755, "a3ad521fa6": 776, "4a564261cc": 776,
    "f7be364686": 784, "28cfebeb1f": 784, "e124bb5cf1": 806, "10e96c41e1": 806, "050b8bbaf9": 815, "a0cbfadd5e": 815,
    "99eb47bbd0": 834, "bb45b855a2": 834, "ebb3e14669": 843, "d343fca198": 843, "eda1f60798": 863, "416117dab7": 863,
    "3109cec91a": 879, "047293fc6c": 879, "9ae85b624d": 896, "b20a2c3891": 896, "dc19ddbd5d": 911, "dfe9c42f0b": 911,
    "f8f3eb6e36": 923, "26ce3ca636": 923, "42938a5054": 944, "b5841311f6": 944, "54479c6f43": 956, "a200e37bd6": 956,
    "9001014c5a": 974, "42070218a9": 974,
}  # fmt: skip


def official_splits(texts: Mapping[str, Sequence[str]], file: str) -> dict[str, SplitName] | None:
    """Given each id's description and asserts, its split if the tasks are MBPP's, else None. Ids 1 to 10 get none."""
    found = {i: str(LANDMARKS[mark]) for i in texts for mark in map(fingerprint, texts[i]) if mark in LANDMARKS}
    renumbered = [i for i, official in found.items() if i != official]
    if len(found) == len(renumbered) <= 1:  # one task under another id is a borrowed example
        return None
    if strangers := renumbered or [i for i in texts if i not in _IDS]:
        raise UsageError(
            f"{file}: the file holds MBPP tasks, but task {strangers[0]} is renumbered or not from MBPP, so the "
            "official splits do not apply and a random split could train on test tasks; give every row a 'split'"
        )
    return {i: name for i in texts for name, ids in _OFFICIAL.items() if int(i) in ids}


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
        with replacing(path) as draft:
            draft.write_bytes(data)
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
