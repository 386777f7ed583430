"""`betimes hosts`."""

import click
import msgspec

from betimes.app import App
from betimes.cli.options import json_option, split_values, with_app
from betimes.operations import hosts as stored
from betimes.operations import writes
from betimes.webhooks.addresses import Rule, parse_rule
from betimes.webhooks.hosts import Policy

RULE = "HOST[:PORT]|CIDR"


def read_rules(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[Rule]:
    texts = split_values(values)
    if option.required and not texts:
        raise click.BadParameter("it is empty")
    try:
        return [parse_rule(text) for text in texts]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_rules = click.argument("rules", metavar=f"{RULE}...", nargs=-1, required=True, callback=read_rules)


@click.group()
def hosts() -> None:
    """Allow or withdraw webhooks' hosts, for every server and job of a store."""


@hosts.command("list")
@json_option
@with_app()
def list_hosts(app: App, as_json: bool) -> None:
    """Print the store's list. A server's own --allow-host is not part of it."""
    policy = stored.read(app.client)
    if as_json:
        click.echo(msgspec.json.encode(_entries(policy)))
    else:
        _print(policy)


@hosts.command()
@_rules
@with_app()
def allow(app: App, rules: list[Rule]) -> None:
    """Let every webhook reach a private address. This undoes its withdrawal."""
    _print(writes.run(app.client, stored.allow(rules)))


@hosts.command()
@_rules
@with_app()
def withdraw(app: App, rules: list[Rule]) -> None:
    """Let no webhook reach a host, whatever its server allowed. Jobs for it fail when due."""
    _print(writes.run(app.client, stored.withdraw(rules)))


@hosts.command()
@_rules
@with_app()
def forget(app: App, rules: list[Rule]) -> None:
    """Take an entry off the list. Each server's own --allow-host then decides."""
    _print(writes.run(app.client, stored.forget(rules)))


def _entries(policy: Policy) -> dict[str, list[str]]:
    return {"allowed": [*map(str, policy.allowed)], "withdrawn": [*map(str, policy.withdrawn)]}


def _print(policy: Policy) -> None:
    lines = [f"{kind:<11}{rule}" for kind, rules in _entries(policy).items() for rule in rules]
    click.echo("\n".join(lines) or "No host is allowed or withdrawn for the whole store.")
