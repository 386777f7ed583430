"""Options that several commands share."""

import functools
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import click
import dotenv

from betimes.app import App
from betimes.model.clock import SECOND
from betimes.model.errors import InvalidJob, StoreError
from betimes.model.times import duration, parse_duration
from betimes.operations import admin
from betimes.supervisor.loader import load_app

F = TypeVar("F", bound=Callable[..., Any])


def setting(*names: str, **details: Any) -> Callable[[F], F]:
    """An option that also reads `BETIMES_<NAME>`."""
    long = next(name for name in names if name.startswith("--"))
    variable = "BETIMES_" + long.removeprefix("--").replace("-", "_").upper()
    return click.option(*names, envvar=variable, show_envvar=True, show_default=True, **details)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def split_values(values: Iterable[str]) -> list[str]:
    """A repeatable option's values, each of which may hold several with commas or spaces."""
    return [part for value in values for part in value.replace(",", " ").split()]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def needing(extra: str, modules: Container[str], who: str) -> Iterator[None]:
    """Say how to install an extra, if the block fails because one of its modules is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in modules:
            raise
        raise click.ClickException(
            f"{who} needs more libraries; run: pip install 'betimes[{extra}]'"
        ) from None


class Seconds(click.ParamType[float]):
    name = "duration"

    def __init__(self, least: float = 0) -> None:
        self._least = least

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            seconds = duration("it", parse_duration("it", value)) / SECOND
        except InvalidJob as error:
            self.fail(str(error), param, ctx)
        if seconds < self._least:
            self.fail(f"it must be at least {self._least:g} s", param, ctx)
        return seconds


def _load_env(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if not name:
        return
    path = Path(f".env.{name}")
    try:
        if dotenv.load_dotenv(path, encoding="utf-8-sig"):
            ctx.meta["env_file"] = path
        else:
            ctx.meta["env_file"] = f"{path} is missing or empty"
    except (OSError, ValueError) as error:
        raise click.ClickException(f"cannot read {path}: {error}") from None


def store_options(command: F) -> F:
    # Not a `setting`: App() reads BETIMES_DB itself. An app that names its store must keep it
    # despite the variable, or its workers would use another store than the programs that enqueue.
    db = click.option(
        "--db",
        metavar="PATH_OR_URL",
        help="A SQLite file or a postgresql:// URL. "
        "By default the app's, else BETIMES_DB, else ./betimes.db.",
    )
    env = setting(
        "-e",
        "--env",
        metavar="NAME",
        is_eager=True,
        expose_value=False,
        callback=_load_env,
        help="Load .env.NAME. By default, no file is loaded.",
    )
    return db(env(command))


def need_store(app: App, advice: str = "") -> None:
    """A misspelt path must not make a new store."""
    if not admin.schema_version(app.client):
        raise StoreError(
            f"there is no store at {admin.location(app.client)}; the first job or worker "
            f"makes one. Name another with --db{advice}"
        )


def with_app(*, creates: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the options that find a store, and call the command with its App first."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @setting("--app", metavar="MODULE:APP", help="Use this app's store and tasks.")
        @store_options
        @functools.wraps(command)
        def run(app: str | None, db: str | None, **options: Any) -> None:
            # What an app prints as it is imported must not spoil `--json`.
            with redirect_stdout(sys.stderr):
                loaded: App = load_app(app, db)
            if not creates:
                need_store(loaded)
            command(loaded, **options)

        return run

    return decorate
