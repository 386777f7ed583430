"""`betimes check`."""

import click

from betimes.audit import audit
from betimes.cli.options import counted, setting, store_options
from betimes.errors import StoreError
from betimes.service.loader import load_app


@click.command()
@click.argument("app", metavar="MODULE:APP", envvar="BETIMES_APP")
@setting("--ignore", metavar="TASK", multiple=True, help="Another app runs this task. Repeatable.")
@store_options
def check(app: str, db: str | None, ignore: tuple[str, ...]) -> None:
    """Say whether the waiting jobs still fit the code. The exit status is 1 if any does not."""
    loaded = load_app(app, db)
    store = loaded.client.store
    if not store.version():
        raise StoreError(f"there is no store at {store.location}; name one with --db")
    checked, misfits = audit(loaded, ignore)
    for each in misfits:
        ids = ", ".join(map(str, each.ids)) + ", ..." * (each.count > len(each.ids))
        reason = each.reason if each.reason.isprintable() else repr(each.reason)[1:-1]
        click.echo(f"{each.task}: {counted(each.count, 'job')} ({ids}): {reason}")
    total = counted(checked, "waiting job")
    if misfits:
        raise click.ClickException(f"{sum(m.count for m in misfits):,} of {total} cannot run")
    click.echo(f"Checked {total} in {store.location}: all can run")
