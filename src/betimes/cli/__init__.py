"""The `betimes` command. It parses arguments and prints; the work is done elsewhere."""

from typing import Any

import click

from betimes.cli.check import check
from betimes.cli.counter import counter
from betimes.cli.holds import hold, release
from betimes.cli.hosts import hosts
from betimes.cli.jobs import jobs
from betimes.cli.pagestats import pagestats
from betimes.cli.run import serve, worker
from betimes.cli.store import backup, migrate, secret
from betimes.model.errors import BetimesError
from betimes.supervisor.config import StartError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BetimesError, StartError) as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[
        serve,
        worker,
        jobs,
        hold,
        release,
        check,
        hosts,
        secret,
        backup,
        migrate,
        pagestats,
        counter,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="betimes")
def main() -> None:
    """Durable timers and background jobs that run on time."""
