"""The history: one file of JSON lines, to which every client and handler appends."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Event = dict[str, Any]


class History:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def note(self, kind: str, **fields: object) -> None:
        line = json.dumps({"kind": kind, "at": time.time(), **fields})
        # A kill can cut a write short. The leading newline keeps that from spoiling the next.
        os.write(self._file, f"\n{line}".encode())

    def size(self) -> int:
        return os.fstat(self._file).st_size

    def close(self) -> None:
        os.close(self._file)


def read(path: Path, start: int = 0) -> Iterator[Event]:
    """A torn line is passed over: its writer died before it could act on it."""
    with path.open("rb") as lines:
        lines.seek(start)
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line)


def find(path: Path, start: int, **wanted: object) -> Event | None:
    return next((event for event in read(path, start) if wanted.items() <= event.items()), None)


def name_in(payload: object) -> str | None:
    """The counter's jobs have none."""
    return payload.get("name") if isinstance(payload, dict) else None


def tick_name(task: str, due: float) -> str:
    """Other jobs carry their names in their payloads, but a cron tick has no payload."""
    return f"{task}@{round(due)}"
