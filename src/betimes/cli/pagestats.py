"""`betimes pagestats`."""

from typing import Any, Literal

import click

from betimes.cli.options import Seconds, needing, setting

_EXTRA = ("selectolax", "sqlalchemy", "w3lib")


class _Workers(click.ParamType[int | Literal["auto"]]):
    name = "N|auto"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> int | Literal["auto"]:
        if value == "auto":
            return "auto"
        if not str(value).isdecimal() or not 1 <= float(value) <= 1024:
            self.fail(f"it must be auto or a number from 1 to 1024, not {value!r}", param, ctx)
        return int(value)


@click.command()
@click.argument("source", envvar="BETIMES_SOURCE")
@setting("--out", metavar="PATH_OR_URL", required=True, help="The database to write page_stats in.")
@setting("--table", metavar="NAME", help="With a database: its table of id, title, url and path.")
@setting("--root", metavar="FOLDER", help="With a database: the folder that holds the pages.")
@click.option("--fresh", is_flag=True, help="Delete the rows of earlier runs first.")
@setting(
    "--max-bytes",
    type=click.IntRange(1, 250_000_000),
    metavar="N",
    default=16_000_000,
    help="The largest page to read, unzipped.",
)
@setting("--timeout", type=Seconds(least=0.1), default="30", help="Time to parse one page.")
@setting("--rows-workers", type=_Workers(), default="1", help="Threads that read the source.")
@setting("--files-workers", type=_Workers(), default="2", help="Threads that read files.")
@setting("--parse-workers", type=_Workers(), default="auto", help="Processes that parse.")
@setting("--write-workers", type=_Workers(), default="1", help="Threads that write rows.")
@setting("-q", "--quiet", is_flag=True, help="Show no progress.")
def pagestats(**options: Any) -> None:
    """Measure saved web pages, into a database table.

    SOURCE is a folder of pages, or a database (a URL or a SQLite file) that lists them.
    Run the same command again to resume it, or to catch up with changed pages.
    """
    with needing("pagestats", _EXTRA, "pagestats"):
        from betimes.pagestats.run import Arguments, run
    summary = run(Arguments(**options))
    click.echo(
        f"page_stats in {click.format_filename(summary.destination)}: "
        f"{summary.measured:,} measured, {summary.failed:,} with errors, "
        f"{summary.unchanged:,} unchanged, {summary.removed:,} removed\n\n{summary.report}"
    )
