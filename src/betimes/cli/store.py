"""`betimes secret`, `betimes backup` and `betimes migrate`."""

from pathlib import Path

import click

from betimes.app import App
from betimes.cli.options import Seconds, with_app
from betimes.counter import transfer
from betimes.counter.database import Database
from betimes.model.clock import SECOND
from betimes.operations import admin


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
    click.echo(admin.secret(app.client, round(overlap * SECOND) if rotate else None))


@click.command()
@click.argument("destination", type=click.Path(path_type=Path))
@with_app()
def backup(app: App, destination: Path) -> None:
    """Copy a SQLite store to a new file, while it is in use."""
    admin.backup(app.client, destination)
    click.echo(f"Copied {admin.location(app.client)} to {destination}")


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
    location = admin.location(app.client)
    if source is not None:
        return _move(App(source), app)
    before, after = admin.migrate(app.client)
    if before == after:
        click.echo(f"{location} is up to date, at schema version {after}")
    elif before:
        click.echo(f"Migrated {location} from schema version {before} to {after}")
    else:
        click.echo(f"Made {location}, at schema version {after}")


def _move(old: App, new: App) -> None:
    if not admin.is_file(old.client) or admin.is_file(new.client):
        raise click.UsageError("--from takes a SQLite file, and needs --db postgresql://...")

    def copy_counter() -> None:
        transfer.copy(Database(old), Database(new), admin.store_id(old.client))

    source, destination = admin.location(old.client), admin.location(new.client)
    if (count := admin.move(old.client, new.client, copy_counter)) is None:
        click.echo(f"{source} has been moved to {destination} already")
    else:
        click.echo(f"Moved {count:,} jobs from {source} to {destination}")
