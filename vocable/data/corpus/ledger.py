"""Text by id, kept on disk so that a corpus of any size takes the same memory."""

import sqlite3
from collections.abc import Iterator
from typing import Self

from vocable.errors import VocableError


class Ledger:
    def __enter__(self) -> Self:
        # With no name, SQLite makes a temporary file once its cache is full, and deletes it.
        self._base = sqlite3.connect("", check_same_thread=False)
        self._base.execute("CREATE TABLE ledger (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID")
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._base.close()
        if isinstance(error, sqlite3.OperationalError):
            raise VocableError(f"Cannot keep the corpus's ids ({error}). Set TMPDIR to a folder with room.") from error

    def add(self, key: str, value: str) -> bool:
        """Whether `key` is new. If not, it keeps its first value."""
        stored = value.encode(errors="surrogateescape")  # It may name a file, whose name may be any bytes.
        return bool(self._base.execute("INSERT OR IGNORE INTO ledger VALUES (?, ?)", (key, stored)).rowcount)

    def get(self, key: str) -> str | None:
        found = self._base.execute("SELECT value FROM ledger WHERE key = ?", (key,)).fetchone()
        return found and found[0].decode(errors="surrogateescape")

    def pop(self, key: str) -> str | None:
        value = self.get(key)
        self._base.execute("DELETE FROM ledger WHERE key = ?", (key,))
        return value

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self._base.execute("SELECT key FROM ledger"))
