"""`betimes serve` and `betimes worker`."""

import logging
import re
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any

import click

from betimes.cli.hosts import RULE, read_rules
from betimes.cli.options import F, Seconds, setting, store_options
from betimes.logs import start_logging
from betimes.model.pool_limits import DEFAULT_THREADS, parse_memory
from betimes.model.urls import masked
from betimes.pipeline.stage import MAX_WORKERS
from betimes.supervisor.config import Role, ServiceConfig, StartError, StartReport
from betimes.supervisor.ports import check_address
from betimes.supervisor.supervisor import supervise
from betimes.webhooks import addresses


def process_options(command: F) -> F:
    options: list[Callable[[F], F]] = [
        store_options,
        setting("--grace", type=Seconds(), default="30", help="Time for running jobs at a stop."),
        setting(
            "--lease",
            type=Seconds(least=0.2),
            default="10",
            help="How long a silent worker keeps its jobs.",
        ),
        setting(
            "--threads",
            type=click.IntRange(1, MAX_WORKERS),
            default=DEFAULT_THREADS,
            help="Threads for the tasks that set no workers=.",
        ),
        setting(
            "--processes",
            type=click.IntRange(1, MAX_WORKERS),
            help="Processes for those tasks. By default, twice the CPUs.",
        ),
        setting("--max-jobs", type=click.IntRange(1), help="Replace a process after so many jobs."),
        setting(
            "--max-memory",
            metavar="SIZE",
            type=parse_memory,
            help="Replace a process that uses more after a job, such as 512MB.",
        ),
        setting(
            "--log-level",
            type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
            default="info",
            help="info lists up to 20 finished jobs a second; debug lists all.",
        ),
        setting("--log-format", type=click.Choice(["text", "json"]), default="text"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _split(ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


@click.command()
@click.argument("app", metavar="[MODULE:APP]", required=False, envvar="BETIMES_APP")
@setting("-p", "--port", type=click.IntRange(0, 65535), default=3000, help="0 picks a free port.")
@setting("-b", "--bind", default="127.0.0.1", help="Beyond loopback, a token is needed.")
@setting("--token", help="Callers must send this as `Authorization: Bearer`.")
@setting("--forward", metavar="URL", help="Deliver unknown tasks here; `-` prints them.")
@setting(
    "--allow-host",
    "rules",
    metavar=RULE,
    multiple=True,
    callback=read_rules,
    help="Let this server's webhooks reach this private address. Repeatable.",
)
@setting("--asgi", metavar="MODULE:NAME", help="Serve this ASGI application, and no job API.")
@setting("--no-worker", is_flag=True, help="Only accept jobs; `betimes worker` runs them.")
@process_options
def serve(
    port: int,
    bind: str,
    token: str | None,
    forward: str | None,
    rules: list[addresses.Rule],
    no_worker: bool,
    **common: Any,
) -> None:
    """Accept jobs over HTTP, and run them on time."""
    check_token(token)
    allow_hosts = [str(rule) for rule in rules]
    if common["asgi"] and (token or forward or allow_hosts):
        raise StartError("--asgi replaces the job API, so drop --token, --forward and --allow-host")
    if forward == "-" and no_worker:
        raise StartError("--forward - prints from this server's worker, so drop --no-worker")
    if forward is not None and forward != "-":
        allow_hosts.append(addresses.host_and_port(addresses.parse_url("--forward", forward)))
    host, port = check_address(bind, port)
    if token is None and not common["asgi"] and not ip_address(host).is_loopback:
        raise StartError(f"other machines can reach {bind}, so set --token or BETIMES_TOKEN")
    roles: list[Role] = ["http"] if no_worker else ["http", "worker"]
    settings = ServiceConfig(
        roles=roles,
        host=host,
        port=port,
        token=token,
        forward=forward,
        allow_hosts=allow_hosts,
        **common,
    )
    own_access = "token" if token else "this machine only"
    run(
        settings,
        served_at(host, port),
        access=f"up to {common['asgi']}" if common["asgi"] else own_access,
        ui=None if common["asgi"] else f"{address(host, port)}/ui",
        forward=forward and masked(forward),
        allowed=", ".join(allow_hosts),
        worker="none: jobs wait for `betimes worker`" if no_worker else None,
    )


@click.command()
@click.argument("app", metavar="MODULE:APP", envvar="BETIMES_APP")
@setting(
    "--only",
    metavar="TASK",
    multiple=True,
    callback=_split,
    help="Run this task alone, and no webhooks. Repeatable.",
)
@setting("--drain", is_flag=True, help="Exit when nothing is due.")
@process_options
def worker(**common: Any) -> None:
    """Run an app's jobs, and webhooks, with no HTTP server."""
    run(ServiceConfig(roles=["worker"], **common), "Betimes is working")


def check_token(token: str | None) -> None:
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise StartError("--token must be printable ASCII, with no spaces, and not empty")


def address(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def served_at(host: str, port: int) -> str:
    return f"Betimes is serving on {address(host, port)}"


def run(settings: ServiceConfig, headline: str, **facts: str | None) -> None:
    def announce(report: StartReport) -> None:
        given = {
            "store": report.store,
            "tasks": ", ".join(report.tasks) or "none",
            "env": click.get_current_context().meta.get("env_file"),
            **facts,
        }
        lines = {name: str(value) for name, value in given.items() if value}
        if is_json:
            # Whatever the level, as in text: scripts wait for this line.
            log.handle(
                log.makeRecord(log.name, logging.INFO, "", 0, headline, (), None, extra=lines)
            )
        else:
            table = [f"  {name:<8}{value}" for name, value in lines.items()]
            click.echo("\n".join([headline, *table]), err=True)

    log, is_json = logging.getLogger("betimes"), settings.log_format == "json"
    start_logging(settings.log_level, settings.log_format)
    try:
        supervise(settings, announce)
    except StartError as error:
        if not is_json:
            raise
        log.error("%s", error)
        raise SystemExit(1) from None
