"""`betimes hold` and `betimes release`."""

import click

from betimes.app import App
from betimes.cli.options import counted, with_app


@click.command()
@click.argument("task", required=False)
@with_app()
def hold(app: App, task: str | None) -> None:
    """Start no more jobs, or none of one task, until `release`."""
    app.hold(task)
    print_holds(app)


@click.command()
@click.argument("task", required=False)
@click.option("--shift", is_flag=True, help="Give each timer back the time that it was held.")
@with_app()
def release(app: App, task: str | None, shift: bool) -> None:
    """End the hold on everything, or that on one task."""
    before = app.holds()
    count = app.release(task, shift=shift)
    if app.holds() == before:
        click.echo(f"There was no hold on {_subject(task)}")
    else:
        click.echo(f"Released {_subject(task)}" + f", and shifted {counted(count, 'job')}" * shift)
    print_holds(app)


def print_holds(app: App, *, err: bool = False) -> None:
    for task, since in app.holds().items():
        click.echo(f"On hold since {since:%Y-%m-%d %H:%M:%S} UTC: {_subject(task)}", err=err)


def _subject(task: str | None) -> str:
    return "everything" if task is None else f"task {task}"
