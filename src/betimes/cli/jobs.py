"""`betimes jobs`."""

from collections.abc import Callable
from typing import Any, get_args

import click
import msgspec

from betimes.app import App
from betimes.cli.holds import print_holds
from betimes.cli.options import F, counted, json_option, need_store, with_app
from betimes.client.job_options import DEFAULT_PRIORITY
from betimes.model import payloads
from betimes.model.job import STATES, IfExists, Job, Ref, for_json
from betimes.operations import queries
from betimes.operations.controls import APPLIES_TO, Timing, Where
from betimes.operations.requests import JobRequest, cli_router, text_payload

_RAW = msgspec.json.Decoder(msgspec.Raw)

_delay = click.option("--delay", metavar="DURATION", help="From now: seconds, or such as 1h30m.")
_at = click.option("--at", metavar="TIME", help="RFC 3339 with an offset, or Unix seconds.")


def _print(found: Job | list[Job], as_json: bool) -> None:
    if as_json:
        shown = list(map(for_json, found)) if isinstance(found, list) else for_json(found)
        click.echo(msgspec.json.encode(shown))
        return
    # Imported here, so that Rich does not slow every command's start.
    from betimes.cli import tables

    tables.print_jobs(found) if isinstance(found, list) else tables.print_job(found)


@click.group()
def jobs() -> None:
    """Add, inspect and control jobs, directly in the store."""


@jobs.command()
@click.argument("task")
@click.argument("pairs", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("--payload", metavar="JSON", help="The payload, in place of NAME=VALUE pairs.")
@click.option("--url", help="Deliver the job here, as a webhook.")
@_delay
@_at
@click.option("--key", help="Your own name for the job.")
@click.option("--if-exists", type=click.Choice(get_args(IfExists)), default="error")
@click.option("--lane", help="Jobs in one lane run one at a time, in order.")
@click.option("--priority", type=int, default=DEFAULT_PRIORITY, help="0 to 9; higher goes first.")
@click.option("--attempts", type=int, help="Fail after this many errors.")
@json_option
@with_app(creates=True)
def add(
    app: App, pairs: tuple[str, ...], payload: str | None, as_json: bool, **fields: Any
) -> None:
    """Add a job. With --app, its arguments are checked now, and pairs get their types."""
    if odd := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(f"{odd[0]!r} is not NAME=VALUE")
    if pairs and payload is not None:
        raise click.UsageError("give NAME=VALUE pairs or --payload, not both")
    if not app.tasks and fields["url"] is None:
        if pairs:
            raise click.UsageError("NAME=VALUE needs --app, to learn its type; or use --payload")
        need_store(app)
    request = JobRequest(**fields)
    if payload is not None:
        request.payload = payloads.decode("--payload", payload, _RAW)
    text = text_payload(pair.partition("=")[::2] for pair in pairs) if pairs else None
    job = cli_router(app.client, app.tasks.values()).new_job(request, app.client.stamp(), text)
    _print(app.client.add([job], None)[0], as_json)


@jobs.command("list")
@click.option("--key")
@click.option("--key-prefix")
@click.option("--lane")
@click.option("--task")
@click.option("--state", type=click.Choice(STATES))
@click.option("--limit", type=int, default=50, show_default=True)
@click.option("--cursor", type=int, metavar="ID", help="Start below this id.")
@json_option
@with_app()
def list_jobs(app: App, limit: int, cursor: int | None, as_json: bool, **where: Any) -> None:
    """List jobs, newest first."""
    found = app.jobs.list(limit=limit, cursor=cursor, **where)
    _print(found, as_json)
    if len(found) == limit and app.jobs.list(limit=1, cursor=found[-1].id, **where):
        click.echo(f"There are more: add --cursor {found[-1].id}, or raise --limit.", err=True)
    print_holds(app, err=True)
    if queues := queries.unserved_queues(app.client):
        names = ", ".join(queues[:10]) + ", ..." * (len(queues) > 10)
        click.echo(f"Unserved (jobs wait, and no running worker can run them): {names}", err=True)


def _ref(id: int | None, key: str | None, advice: str = "") -> Ref:
    if id is not None and key is None:
        return id
    if key is not None and id is None:
        return key
    raise click.UsageError(f"name the job by its id or by --key{advice}")


def _names_a_job(command: F) -> F:
    key = click.option("--key", help="The job's key, in place of its id.")
    return click.argument("id", type=int, required=False)(key(json_option(command)))


@jobs.command()
@_names_a_job
@with_app()
def show(app: App, id: int | None, key: str | None, as_json: bool) -> None:
    """Show one job."""
    _print(app.jobs.get(_ref(id, key)), as_json)


def _control(verb: str, done: str) -> Callable[..., None]:
    @_names_a_job
    @click.option("--task", help="Every job of this task.")
    @click.option("--lane", help="Every job in this lane.")
    @click.option("--key-prefix", help="Every job whose key starts so.")
    @click.option("--state", type=click.Choice(APPLIES_TO[verb]), help="Every job in this state.")
    @with_app()
    def command(app: App, id: int | None, key: str | None, as_json: bool, **given: Any) -> None:
        where = {name: given[name] for name in Where.__annotations__ if given[name] is not None}
        timing: dict[str, Any] = {}
        if verb == "reschedule":
            timing = Timing.parse(given["delay"], given["at"], given["shift"])._asdict()
        if not where:
            ref = _ref(id, key, ", or choose many by --task, --lane, --key-prefix or --state")
            return _print(getattr(app.jobs, verb)(ref, **timing), as_json)
        if id is not None or key is not None:
            raise click.UsageError("name one job or choose many, not both")
        count = getattr(app.jobs, f"{verb}_all")(**where, **timing)
        click.echo(f'{{"count":{count}}}' if as_json else f"{done} {counted(count, 'job')}")

    return command


_shift = click.option("--shift", metavar="DURATION", help="Move by this much; negative is sooner.")
jobs.command("reschedule", help="Move waiting jobs.")(
    _delay(_at(_shift(_control("reschedule", "Rescheduled"))))
)
for _verb, _done, _help in (
    ("cancel", "Cancelled", "Cancel waiting jobs."),
    ("pause", "Paused", "Freeze jobs' countdowns."),
    ("resume", "Resumed", "Continue paused jobs' countdowns."),
    ("retry", "Retried", "Run failed jobs again."),
    ("delete", "Deleted", "Remove jobs for good."),
):
    jobs.command(_verb, help=_help)(_control(_verb, _done))
