"""The solution store: every judged program that is worth keeping, in one SQLite file. Nothing is ever removed."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from sparring.errors import UsageError, require

FILE = "solutions.sqlite"
FORMAT = 1
APPLICATION_ID = int.from_bytes(b"Sprg")
BUSY_SECONDS = 120

_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS solutions (
        digest TEXT NOT NULL, task_id TEXT NOT NULL, source BLOB NOT NULL, correctness REAL NOT NULL,
        origin TEXT NOT NULL, shrunk INTEGER NOT NULL, UNIQUE (digest, source)
    );
    CREATE TABLE IF NOT EXISTS attempts (
        digest TEXT NOT NULL, sampler TEXT NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (digest, sampler)
    );
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


@dataclass(frozen=True)
class Solution:
    digest: str
    """Of the task's tests. A solution counts only for the tests that it was judged on, whatever the task is called."""
    task_id: str
    source: bytes
    correctness: float = 1.0
    """The share of the tests that it passed."""
    origin: str = ""
    shrunk: bool = False
    """Whether `shrink` has had its go."""


@dataclass(frozen=True)
class Store:
    """Every call is one transaction, so processes can share a store. The file is made by the first write."""

    path: Path

    def add(self, solutions: Iterable[Solution]) -> None:
        """A program that is there already keeps its place, and its best result."""
        if rows := [astuple(solution) for solution in solutions]:
            with self._transaction() as database:
                database.executemany(
                    """INSERT INTO solutions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (digest, source) DO UPDATE
                    SET correctness = max(correctness, excluded.correctness), shrunk = max(shrunk, excluded.shrunk)""",
                    rows,
                )

    def ranked(self, digest: str) -> list[Solution]:
        """A task's solutions: the most correct first, then the shortest, then the earliest."""
        query = "* FROM solutions WHERE digest = ? ORDER BY correctness DESC, length(source), rowid"
        return [Solution(*row) for row in self._select(query, digest)]

    def right(self, digest: str) -> list[Solution]:
        return [solution for solution in self.ranked(digest) if solution.correctness == 1]

    def best_text(self, digest: str, read: Callable[[bytes], str]) -> str | None:
        """The first right solution that `read` can turn into text."""
        for solution in self.right(digest):
            with suppress(ValueError, SyntaxError, LookupError, RecursionError):
                return read(solution.source).replace("\r\n", "\n").strip()
        return None

    def attempts(self, sampler: str) -> dict[str, int]:
        """How often that sampler has tried each task, by digest."""
        return dict(self._select("digest, count FROM attempts WHERE sampler = ?", sampler))

    def count_attempts(self, sampler: str, digests: Iterable[str], count: int) -> None:
        with self._transaction() as database:
            database.executemany(
                "INSERT OR REPLACE INTO attempts VALUES (?, ?, ?)", [(digest, sampler, count) for digest in digests]
            )

    def create(self) -> None:
        """Makes the file if it is missing. Raises `UsageError` now if it is no store, or cannot be written."""
        with self._transaction() as database:
            database.execute(f"PRAGMA user_version = {FORMAT}")

    def _select(self, query: str, key: str) -> list[Any]:
        if not self.path.exists():
            return []
        with self._transaction() as database:
            return database.execute(f"SELECT {query}", [key]).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=BUSY_SECONDS)) as database, database:
                self._check_format(database)
                yield database
        except (sqlite3.Error, OSError) as error:
            raise UsageError(f"cannot use {self.path} as a solution store: {error}") from error

    def _check_format(self, database: sqlite3.Connection) -> None:
        owner, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not tables:
            database.executescript(_SCHEMA)
            return
        require(owner == APPLICATION_ID, f"{self.path} is another program's database; name another file as the store")
        require(version == FORMAT, f"{self.path} has store format {version}, and this version reads {FORMAT}; upgrade")
