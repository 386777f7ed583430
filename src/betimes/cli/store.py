"""`betimes secret`, `betimes backup` and `betimes migrate`."""

from pathlib import Path

import click

from betimes.app import App
from betimes.cli.options import Seconds, with_app
from betimes.counter import moving
from betimes.counter.database import Database
from betimes.model.clock import SECOND
from betimes.model.errors import StoreError
from betimes.store.sqlite import SqliteStore
from betimes.webhooks import signing


@click.command()
@click.option("--rotate", is_flag=True, help="Make a new secret, and print that.")
@click.option(
    "--overlap",
    type=Seconds(),
    default="24h",
    show_default=True,
    help="With --rotate: how long the old secret signs too.",
)
@with_app()
def secret(app: App, rotate: bool, overlap: float) -> None:
    """Print the secret that signs webhooks."""
    store = app.client.store
    if rotate:
        click.echo(signing.rotate(store, round(overlap * SECOND)).value)
    else:
        click.echo(signing.stored_secrets(store)[0].value)


@click.command()
@click.argument("destination", type=click.Path(path_type=Path))
@with_app()
def backup(app: App, destination: Path) -> None:
    """Copy a SQLite store to a new file, while it is in use."""
    store = app.client.store
    if not isinstance(store, SqliteStore):
        raise StoreError(f"{store.location} is not a file; use: pg_dump --schema betimes")
    store.backup(destination)
    click.echo(f"Copied {store.location} to {destination}")


@click.command()
@click.option(
    "--from",
    "source",
    metavar="PATH",
    help="Move this SQLite store into the empty PostgreSQL one that --db names.",
)
@with_app(creates=True)
def migrate(app: App, source: str | None) -> None:
    """Make the store or bring its schema up to date, or move another into it."""
    store = app.client.store
    if source is not None:
        return _move(App(source), app)
    before = store.version()
    store.settings()
    after = store.version()
    if before == after:
        click.echo(f"{store.location} is up to date, at schema version {after}")
    elif before:
        click.echo(f"Migrated {store.location} from schema version {before} to {after}")
    else:
        click.echo(f"Made {store.location}, at schema version {after}")


def _move(old: App, new: App) -> None:
    source, destination = old.client.store, new.client.store
    if not isinstance(source, SqliteStore) or isinstance(destination, SqliteStore):
        raise click.UsageError("--from takes a SQLite file, and needs --db postgresql://...")
    # Here, because the driver is an extra.
    from betimes.store.postgres import PostgresStore
    from betimes.store.transfer import move

    assert isinstance(destination, PostgresStore)

    def carry_counter() -> None:
        moving.copy(Database(old), Database(new), source.settings()["store_id"])

    if (count := move(source, destination, carry_counter)) is None:
        click.echo(f"{source.location} has been moved to {destination.location} already")
    else:
        click.echo(f"Moved {count:,} jobs from {source.location} to {destination.location}")
