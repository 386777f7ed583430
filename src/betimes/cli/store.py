"""`betimes secret` and `betimes backup`."""

from pathlib import Path

import click

from betimes.app import App
from betimes.cli.options import Seconds, with_app
from betimes.clock import SECOND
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
    """Copy the store to a new file, while it is in use."""
    store = app.client.store
    store.backup(destination)
    click.echo(f"Copied {store.location} to {destination}")
