"""`manage.py betimes`: the `betimes` command, on the project's database and with its tasks."""

import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from betimes.cli import main
from betimes.contrib.django import databases
from betimes.contrib.django.backend import backends


class Command(BaseCommand):
    help = (
        "Run a betimes command, such as `worker`, `serve` or `jobs list`, on this project. "
        "They also take --backend ALIAS, and --queue NAME for each queue that a worker should run."
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def handle(self, *args: str, **options: Any) -> None:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--queue", action="append", default=[])
        # Django has acted on the last two already.
        for name in ("--backend", "--settings", "--pythonpath"):
            parser.add_argument(name)
        own, rest = parser.parse_known_args(args)
        backend = next((each for each in backends() if own.backend in (None, each.alias)), None)
        if backend is None:
            raise CommandError(
                f"TASKS[{own.backend or 'default'!r}] must have the BACKEND "
                "betimes.contrib.django.backend.BetimesBackend"
            )
        if unknown := set(own.queue) - backend.queues:
            raise CommandError(f"the queue {min(unknown)!r} is not among the backend's QUEUES")
        os.environ.update(
            BETIMES_APP="betimes.contrib.django.project:app",
            BETIMES_DB=databases.address(backend.database),
            BETIMES_DJANGO_BACKEND=backend.alias,
            BETIMES_DJANGO_QUEUES=",".join(own.queue),
            PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)),
        )
        main(rest, "manage.py betimes")
