"""`betimes counter`'s commands for sites, and what all its commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click
import msgspec

from betimes.app import App
from betimes.cli.options import F, json_option, need_store, setting, store_options
from betimes.counter import cleanup, sites
from betimes.counter.database import Database
from betimes.operations import admin

DEFAULT_URL = "http://127.0.0.1:3100"


def with_database(*, creates: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @store_options
        @functools.wraps(command)
        def run(db: str | None, **options: Any) -> None:
            database = Database(app := App(db))
            if not creates:
                advice = ", or start one with `betimes counter add-site`"
                need_store(app, advice)
                if not database.exists():
                    raise click.ClickException(
                        f"{admin.location(app.client)} has no counter; "
                        f"name another store with --db{advice}"
                    )
            command(database, **options)

        return run

    return decorate


def _site_options(command: F) -> F:
    options: list[Callable[[F], F]] = [
        click.argument("name", metavar="SITE"),
        click.option("--timezone", metavar="ZONE", help="Where its days begin. At first, UTC."),
        click.option("--public/--private", default=None, help="Anyone may read its reports."),
        click.option("--badge/--no-badge", default=None, help="Serve a badge with its views."),
        click.option("--listed/--unlisted", default=None, help="Show it in the public catalogue."),
        click.option("--description", help="For the catalogue."),
        click.option("--category", help="For the catalogue."),
        click.option(
            "--block-referrer",
            "block",
            metavar="HOST",
            multiple=True,
            help="Hits from here are spam. Repeatable.",
        ),
        click.option("--unblock-referrer", "unblock", metavar="HOST", multiple=True),
        setting("--url", default=DEFAULT_URL, help="Where browsers reach the counter."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _save(database: Database, save: Callable[..., sites.Site], url: str, **options: Any) -> None:
    if not url.startswith(("http://", "https://")):
        raise click.BadParameter("it must start with https:// or http://", param_hint="--url")
    with database.write() as db:
        site = save(db, **{name: value for name, value in options.items() if value is not None})
    click.echo(
        f"{site.name} counts its days in {site.timezone}. Paste this into its pages:", err=True
    )
    click.echo(sites.snippet(site, url))
    if url == DEFAULT_URL:
        click.echo("That address works only on this machine; give yours with --url.", err=True)


@click.command("add-site")
@_site_options
@with_database(creates=True)
def add_site(database: Database, **options: Any) -> None:
    """Start counting a site, and print the snippet to paste into its pages."""
    _save(database, sites.add, **options)


@click.command("change-site")
@_site_options
@with_database()
def change_site(database: Database, **options: Any) -> None:
    """Change a site's options, and print its snippet."""
    _save(database, sites.change, **options)


@click.command("list-sites")
@json_option
@with_database()
def list_sites(database: Database, as_json: bool) -> None:
    """List the sites and their options."""
    with database.read() as db:
        found = sites.every(db)
    if as_json:
        return click.echo(msgspec.json.encode(found, order="deterministic"))
    from betimes.cli import tables

    rows = [
        (
            site.name,
            site.timezone,
            ", ".join(name for name in ("public", "badge", "listed") if getattr(site, name)),
            site.category,
            ", ".join(sorted(site.blocked)),
        )
        for site in found
    ]
    tables.print_rows(("site", "time zone", "options", "category", "blocked"), rows)


@click.command("remove-site")
@click.argument("name", metavar="SITE")
@click.confirmation_option(prompt="Delete the site and all its counts for good?")
@with_database()
def remove_site(database: Database, name: str) -> None:
    """Delete a site and all its counts."""
    with database.read() as db:
        site = sites.get(db, name)
    cleanup.remove_site(database, site)
    click.echo(f"Removed {site.name}")
