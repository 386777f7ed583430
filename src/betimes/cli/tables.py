"""Jobs and reports as tables in a terminal."""

import sys
from collections.abc import Sequence

import click
import msgspec
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from betimes.model.clock import SECOND
from betimes.model.errors import printable
from betimes.model.job import Job, for_json
from betimes.model.times import span

_COLOURS = {"running": "cyan", "done": "green", "failed": "red", "paused": "yellow"}


def print_job(job: Job) -> None:
    fields = msgspec.to_builtins(for_json(job))
    table = Table(Column(style="bold"), Column(overflow="fold"), box=None, show_header=False)
    fields |= {
        "payload": msgspec.json.encode(job.payload).decode(),
        "result": None if job.result is None else msgspec.json.encode(job.result).decode(),
        "remaining": _remaining(job) or None,
    }
    for name, value in fields.items():
        if value is not None:
            table.add_row(name, _state(job) if name == "state" else _text(str(value)))
    _print(table)


def print_jobs(jobs: Sequence[Job]) -> None:
    if not jobs:
        click.echo("No jobs match.")
        return
    columns = {
        "id": [Text(str(job.id)) for job in jobs],
        "task": [_text(job.task) for job in jobs],
        "key": [_text(job.key or "") for job in jobs],
        "lane": [_text(job.lane or "") for job in jobs],
        "state": [_state(job) for job in jobs],
        "due (UTC)": [Text(f"{job.due_at:%Y-%m-%d %H:%M:%S}") for job in jobs],
        "left": [Text(_remaining(job)) for job in jobs],
        "attempt": [Text(f"{job.attempt}/{job.attempts}") for job in jobs],
        "error": [_text((job.error or "").partition("\n")[0][:80]) for job in jobs],
    }
    table = Table(box=None)
    used = {name: cells for name, cells in columns.items() if any(cells)}
    for name in used:
        table.add_column(
            name, overflow="fold", no_wrap=name not in ("task", "key", "lane", "error")
        )
    for row in zip(*used.values(), strict=True):
        table.add_row(*row)
    _print(table)


def print_rows(names: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
    table = Table(box=None)
    for name, sample in zip(names, rows[0] if rows else names, strict=True):
        table.add_column(
            name, justify="right" if isinstance(sample, int) else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(_text(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
    _print(table)


def _print(table: Table) -> None:
    table.pad_edge = False
    # In a pipe nothing is folded, so that grep finds whole values.
    console = Console(width=None if sys.stdout.isatty() else 1 << 21)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _text(value: str) -> Text:
    """Users' text, in which neither Rich's markup nor a terminal's escapes take effect."""
    return Text("\n".join(map(printable, value.split("\n"))))


def _state(job: Job) -> Text:
    return Text(job.state, style=_COLOURS.get(job.state, ""))


def _remaining(job: Job) -> str:
    is_counting = job.state in ("scheduled", "paused", "cancelled")
    return span(job.remaining * SECOND) if is_counting else ""
