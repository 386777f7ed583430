"""`betimes counter`."""

import gc
import math
import os
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

import click
import msgspec

from betimes.app import App
from betimes.cli.counter_sites import add_site, change_site, list_sites, remove_site, with_database
from betimes.cli.options import Seconds, json_option, needing, setting, split_values
from betimes.cli.run import check_token, process_options, run, served_at
from betimes.counter import reports, sites
from betimes.counter.config import CounterConfig
from betimes.counter.database import Database
from betimes.counter.jobs import FOLD, TIDY, CounterJobs
from betimes.supervisor.config import ServiceConfig
from betimes.supervisor.ports import check_address

if TYPE_CHECKING:
    from betimes.counter.logs import Parsed

MAX_REJECTED = 100

_EXTRA = ("ua_parser", "is_crawler", "iptocc", "maxminddb")
_mmdb = setting(
    "--mmdb",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="Find countries in this file.",
)


@click.group(commands=[add_site, change_site, list_sites, remove_site])
def counter() -> None:
    """A visit counter for many sites."""


@counter.command()
@setting("-p", "--port", type=click.IntRange(0, 65535), default=3100, help="0 picks a free port.")
@setting("-b", "--bind", default="127.0.0.1")
@setting("--token", help="Opens private reports. By default, one is made at the first start.")
@setting(
    "--trusted-proxy",
    "trusted",
    metavar="ADDRESS|CIDR",
    multiple=True,
    help="Believe the X-Forwarded-For of this peer. Repeatable.",
)
@setting("--retain", type=Seconds(least=86_400), help="Keep details only this long, such as 31d.")
@_mmdb
@process_options
def serve(
    port: int,
    bind: str,
    token: str | None,
    trusted: tuple[str, ...],
    retain: float | None,
    mmdb: str | None,
    **common: Any,
) -> None:
    """Collect hits, fold them into reports, and serve those."""
    with needing("counter", _EXTRA, "the counter"):
        from betimes.counter import access, addresses
    check_token(token)
    proxies = split_values(trusted)
    # A bad option is refused here, before any process starts.
    addresses.Proxies(proxies), addresses.countries(mmdb)
    host, port = check_address(bind, port)
    database = Database(app := App(common["db"]))
    database.prepare()
    CounterJobs(app).tidy_soon()
    hint = "as given"
    if token is None:
        token, is_new = access.stored_token(database)
        hint = token if is_new else "see `betimes counter token`"
    app.close()
    days = None if retain is None else math.ceil(retain / 86_400)
    CounterConfig(token, proxies, mmdb, days).export()
    service = ServiceConfig(
        roles=["http", "worker"],
        app="betimes.counter.tasks:app",
        asgi="betimes.counter.asgi:application",
        only=[FOLD, TIDY],
        host=host,
        port=port,
        **common,
    )
    details = f"{days} days" if days else "kept for ever"
    run(service, served_at(host, port), token=hint, proxies=", ".join(proxies), details=details)


@counter.command()
@with_database()
def token(database: Database) -> None:
    """Print the token that the counter made for itself."""
    from betimes.counter import access

    click.echo(access.stored_token(database)[0])


@counter.command()
@click.argument("name", metavar="SITE")
@click.option("--by", type=click.Choice(reports.BY), default="day", show_default=True)
@click.option("--from", "first", metavar="DATE", help="By default, 30 days back from --to.")
@click.option("--to", "last", metavar="DATE", help="Included. By default, the site's today.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe in a spreadsheet.")
@with_database()
def report(
    database: Database, name: str, by: str, first: str, last: str, as_json: bool, as_csv: bool
) -> None:
    """Print a site's views and visitors."""
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    with database.read() as db:
        period = reports.period(site := sites.get(db, name), first, last)
        rows, totals = reports.report(db, site, by, period), reports.totals(db, site, period)
    if as_json:
        return click.echo(msgspec.json.encode(rows))
    if as_csv:
        return click.echo(reports.as_csv(by, rows).encode(), nl=False)
    from betimes.cli import tables

    width = 4 if by == "goal" else 3
    cells = [(r.value, r.views, r.visitors, f"{r.conversion or 0:10.1%}")[:width] for r in rows]
    tables.print_rows((by, "views", "visitors", "conversion")[:width], cells)
    click.echo(
        f"\n{period.first} to {period.last} in {site.timezone}: {totals['views']:,} views, "
        f"{totals['visitors']:,} visitors. Not counted: {totals['bots']:,} from bots, "
        f"{totals['prefetches']:,} prefetched, {totals['spam']:,} spam."
    )


@counter.command("import")
@click.argument("name", metavar="SITE")
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@_mmdb
@json_option
@with_database()
def import_(
    database: Database, name: str, files: tuple[str, ...], mmdb: str | None, as_json: bool
) -> None:
    """Count the views in nginx or Apache logs. Lines that were imported before are left out."""
    with needing("counter", _EXTRA, "the counter"):
        from betimes.counter.importer import import_logs
    with database.read() as db:
        site = sites.get(db, name)
    progress = _Progress()
    # An import makes millions of short-lived objects, and next to no cycles.
    gc.set_threshold(200_000)
    try:
        tally = import_logs(database, site, files, mmdb, progress)
    finally:
        progress.end()
    CounterJobs(database.app).tidy()
    words = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in tally.items())
    click.echo(msgspec.json.encode(tally) if as_json else words.replace(" lines,", " lines:"))
    if tally["rejected"] == tally["lines"] > 0:
        raise click.ClickException("no line is in the combined or common log format")


class _Progress:
    """Prints rejected lines, and progress: in place on a terminal, else every few seconds."""

    def __init__(self) -> None:
        self._wipe = "\r\x1b[K" if sys.stderr.isatty() else ""
        self._began = self._shown_at = time.monotonic()
        self._rejected = 0

    def __call__(self, part: "Parsed", tally: Counter[str]) -> None:
        file = click.format_filename(part.file)
        for number, verdict in (
            enumerate(part.verdicts, part.first) if tally["rejected"] > self._rejected else ()
        ):
            if verdict == "rejected":
                self._rejected += 1
                if self._rejected <= MAX_REJECTED:
                    self._say(
                        f"{file}:{number}: rejected: not a whole combined or common log line\n"
                    )
        if self._wipe or time.monotonic() - self._shown_at > 5:
            self._shown_at = time.monotonic()
            rate = tally.total() / (self._shown_at - self._began)
            line = f"{os.path.basename(file)}: {tally.total():,} lines, {rate:,.0f} a second"
            self._say(line + "\n" * (not self._wipe))

    def end(self) -> None:
        more = self._rejected - MAX_REJECTED
        self._say(f"... and {more:,} more rejected lines\n" * (more > 0))

    def _say(self, text: str) -> None:
        click.echo(self._wipe + text, err=True, nl=False)
