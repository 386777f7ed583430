"""One run: list the work, then send the pages through the four stages."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec.structs import replace

from betimes import Instead, Pipeline, Report, WorkerLost
from betimes.pagestats.database import Database
from betimes.pagestats.destination import Destination
from betimes.pagestats.errors import PagestatsError
from betimes.pagestats.files import Files
from betimes.pagestats.page import Entry, Page
from betimes.pagestats.parse import memory_limit, parse
from betimes.pagestats.sources import Source, open_source
from betimes.pagestats.worklist import open_worklist

Workers = int | Literal["auto"]

ROWS_PER_READ = 200
ROWS_PER_WRITE = 100
# Pages can be megabytes each, so far fewer may wait than a stage allows by default.
_PAGES_WAITING = 32


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The command's arguments. Their defaults and meanings are with the command."""

    source: str
    out: str
    table: str | None
    root: str | None
    fresh: bool
    max_bytes: int
    timeout: float
    rows_workers: Workers
    files_workers: Workers
    parse_workers: Workers
    write_workers: Workers
    quiet: bool


@dataclass(frozen=True)
class Summary:
    destination: str
    measured: int
    failed: int
    unchanged: int
    removed: int
    report: Report


def run(arguments: Arguments) -> Summary:
    database = Database(arguments.out, "--out")
    source = open_source(arguments.source, arguments.table, arguments.root)
    if source.name.lower() == f"table page_stats of {database.name}".lower():
        raise PagestatsError("--table page_stats is the table that this run would write")
    # The source is listed first, so that a bad one leaves the destination as it was.
    with open_worklist(source) as worklist:
        destination = Destination(database, worklist.has_text_ids)
        with database.connect() as connection:
            destination.claim(connection, source.name, arguments.fresh)
            worklist.compare(destination.stored(connection))
            for ids in worklist.gone():
                destination.remove(ids, connection)
        stages = _stages(arguments, source, database, destination)
        report = stages.run(worklist.entries(), progress=not arguments.quiet, total=worklist.total)
    measured, failed = destination.measured, destination.failed
    unchanged = worklist.total - measured - failed
    return Summary(database.name, measured, failed, unchanged, destination.removed, report)


def _stages(
    arguments: Arguments, source: Source, database: Database, destination: Destination
) -> Pipeline[Entry, None]:
    return (
        Pipeline[Entry]()
        .batch(ROWS_PER_READ, name="batch-ids", buffer=ROWS_PER_READ)
        .flat_map(
            source.rows, name="rows", workers=arguments.rows_workers, setup=source.connect, buffer=2
        )
        .flat_map(
            Files(source.root, arguments.max_bytes).load,
            name="files",
            workers=arguments.files_workers,
            buffer=ROWS_PER_READ,
        )
        .map(
            parse,
            name="parse",
            workers=arguments.parse_workers,
            mode="process",
            setup=partial(memory_limit, arguments.max_bytes),
            buffer=_PAGES_WAITING,
            timeout=arguments.timeout,
            on_error=partial(as_failed_page, arguments.timeout),
        )
        .batch(ROWS_PER_WRITE, within=0.5, name="batch-rows", buffer=_PAGES_WAITING)
        .map(
            destination.write,
            name="write",
            workers=arguments.write_workers,
            setup=database.connect,
            buffer=2,
        )
    )


def as_failed_page(timeout: float, _stage: str, page: Page, error: Exception) -> Instead[Page]:
    if isinstance(error, TimeoutError):
        reason = f"timeout: not parsed within --timeout, {timeout:g} s"
    elif isinstance(error, WorkerLost):
        reason = "unparsable: the parser crashed"
    else:
        reason = f"unparsable: {error!r}"
    return Instead(replace(page, content=None, error=reason))
