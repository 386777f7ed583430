"""`betimes check`."""

import click

from betimes.cli.options import counted, need_store, setting, store_options
from betimes.model.errors import printable
from betimes.operations import admin
from betimes.operations.check import check_jobs
from betimes.supervisor.loader import load_app


@click.command()
@click.argument("app", metavar="MODULE:APP", envvar="BETIMES_APP")
@setting("--ignore", metavar="TASK", multiple=True, help="Another app runs this task. Repeatable.")
@store_options
def check(app: str, db: str | None, ignore: tuple[str, ...]) -> None:
    """Say whether the waiting jobs still fit the code. The exit status is 1 if any does not."""
    loaded = load_app(app, db)
    need_store(loaded)
    checked, mismatches = check_jobs(loaded.client, loaded.tasks.values(), ignore)
    for each in mismatches:
        ids = ", ".join(map(str, each.ids)) + ", ..." * (each.count > len(each.ids))
        click.echo(f"{each.task}: {counted(each.count, 'job')} ({ids}): {printable(each.reason)}")
    total = counted(checked, "waiting job")
    if mismatches:
        raise click.ClickException(f"{sum(m.count for m in mismatches):,} of {total} cannot run")
    click.echo(f"Checked {total} in {admin.location(loaded.client)}: all can run")
