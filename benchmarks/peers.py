"""The peers and baselines that run in processes of their own."""

from typing import Any

from huey import SqliteHuey

# Huey's fastest form: no results, and commits that are not synced.
huey = SqliteHuey(filename="huey.db", results=False, fsync=False, create_tables=False)


@huey.task()
def noop() -> None:
    pass


async def empty(scope: Any, receive: Any, send: Any) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"{}"})
