"""Features on disk, in one SQLite file, which any number of processes can share.

The cache only ever saves time. Whatever is damaged counts as missing, and a cache that cannot be
written is no error.
"""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np
import xxhash

from cifar_jax.console import notice
from cifar_jax.files import cache_dir

MOST_BYTES = 2 << 30  # about 600,000 pictures with 768 features each
WAIT_SECONDS = 20  # for another process to finish writing
DAY_SECONDS = 24 * 3600
DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
SCHEMA = """
    PRAGMA page_size = 32768;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS features
        (key BLOB PRIMARY KEY, used INT, checksum BLOB, vector BLOB);
    CREATE INDEX IF NOT EXISTS by_use ON features (used);
"""


class FeatureCache:
    """Float32 vectors by key. When the file is full, those unused for the most days make room."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self.path, self._most_bytes = cache_dir() / "features.sqlite", most_bytes
        self._has_warned = False

    def read(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """The vectors of those keys that have an intact one."""
        found, today = {}, _today()
        with self._database() as database:
            stale = []
            for key in keys:
                query = "SELECT used, checksum, CAST(vector AS BLOB) FROM features WHERE key = ?"
                for used, checksum, vector in database.execute(query, (key,)):
                    if vector and checksum == _checksum(key, vector):
                        found[key] = np.frombuffer(vector, np.float32)
                        stale += [(today, key)] * (used != today)  # so most reads write nothing
            database.executemany("UPDATE features SET used = ? WHERE key = ?", stale)
        return found

    def write(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        """Store these vectors, and drop old ones if the file would outgrow its limit."""
        contents = {key: vector.astype(np.float32).tobytes() for key, vector in vectors.items()}
        rows = [(key, _today(), _checksum(key, value), value) for key, value in contents.items()]
        with self._database() as database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?)", rows)
            oldest = "SELECT rowid FROM features ORDER BY used, rowid LIMIT 64"
            while _used_bytes(database) > self._most_bytes:
                if not database.execute(f"DELETE FROM features WHERE rowid IN ({oldest})").rowcount:
                    break

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """One transaction. If it fails, the rest of the caller's block is skipped."""
        try:
            database = self._connect()
        except (sqlite3.Error, OSError) as error:
            self._recover(error)
            database = sqlite3.connect(":memory:")  # An empty cache stands in.
            database.executescript(SCHEMA)
        try:
            with closing(database), database:
                yield database
        except sqlite3.Error as error:
            self._recover(error)

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self.path, timeout=WAIT_SECONDS)
        try:
            database.executescript(SCHEMA)
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _recover(self, error: Exception) -> None:
        """Delete a damaged file, so that the next transaction starts a new one."""
        if getattr(error, "sqlite_errorname", "").startswith(DAMAGED):
            with suppress(OSError):
                self.path.unlink()
        elif not self._has_warned:
            self._has_warned = True
            notice(f"features cannot be kept in {self.path} ({error}), so they are computed anew")


def _today() -> int:
    return int(time.time() // DAY_SECONDS)


def _checksum(key: bytes, vector: bytes) -> bytes:
    """SQLite notices damage to its own structure, but not to the values."""
    return xxhash.xxh3_64_digest(key + vector)


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
