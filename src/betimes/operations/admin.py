"""Operations on a store as a whole: where it is, its secret, its backups and its schema."""

from collections.abc import Callable
from pathlib import Path

from betimes.client.client import Client
from betimes.model.errors import StoreError
from betimes.store.sqlite import SqliteStore
from betimes.webhooks import signing


def address(client: Client) -> str:
    """What opens the same store from any folder. It may hold a password."""
    return client.store.address


def location(client: Client) -> str:
    """Where the store is, in a form that is safe to show."""
    return client.store.location


def is_file(client: Client) -> bool:
    return isinstance(client.store, SqliteStore)


def schema_version(client: Client) -> int:
    """0 if there is no store yet. Unlike any other operation, this neither makes nor migrates."""
    return client.store.version()


def store_id(client: Client) -> str:
    return client.store.settings()["store_id"]


def migrate(client: Client) -> tuple[int, int]:
    """Make the store or bring it up to date. Returns its schema's version before and after."""
    before = schema_version(client)
    client.store.settings()
    return before, schema_version(client)


def secret(client: Client, overlap: int | None = None) -> str:
    """The secret that signs webhooks. With `overlap`, a new one: the old signs for that long."""
    if overlap is not None:
        return signing.rotate(client.store, overlap).value
    return signing.stored_secrets(client.store)[0].value


def backup(client: Client, destination: Path) -> None:
    if not isinstance(store := client.store, SqliteStore):
        raise StoreError(f"{store.location} is not a file; use: pg_dump --schema betimes")
    store.backup(destination)


def move(source: Client, destination: Client, copy_other_tables: Callable[[], None]) -> int | None:
    """Move a SQLite store into PostgreSQL. Counts the jobs, or gives None if it was done before."""
    # Imported here, because the driver is an extra.
    from betimes.store import postgres, transfer

    assert isinstance(source.store, SqliteStore)
    assert isinstance(destination.store, postgres.PostgresStore)
    return transfer.move(source.store, destination.store, copy_other_tables)
