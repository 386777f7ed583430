"""Which addresses a webhook may reach: public ones, and those that the operator has named."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from yarl import URL

from betimes.errors import InvalidJob, shown
from betimes.store import Store
from betimes.store.changes import update_setting

MAX_URL = 4096

Address = IPv4Address | IPv6Address

_SETTING = "allow_hosts"
_HOST_NAME = re.compile(r"(?!.{255})[a-z0-9_]([a-z0-9_-]{0,62})(\.[a-z0-9_]([a-z0-9_-]{0,62}))*\.?")
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Ranges that some supported Python versions call global.
_NOT_PUBLIC = [
    ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "3fff::/20")
]


@dataclass(frozen=True)
class Rule:
    """One `--allow-host`: a name, wherever it leads, or a range of addresses."""

    host: str | IPv4Network | IPv6Network
    port: int | None = None


def parse_rule(text: str) -> Rule:
    with suppress(ValueError):
        return Rule(ip_network(text, strict=False))
    with suppress(ValueError):
        if not re.search(r"[/?#@\s]", text):
            url = URL(f"//{text}")
            host = url.raw_host or ""
            if (address := _literal(host)) is not None:
                return Rule(ip_network(address), url.explicit_port)
            if _HOST_NAME.fullmatch(host):
                return Rule(host.rstrip("."), url.explicit_port)
    raise ValueError(f"{shown(text)} is not HOST, HOST:PORT or a range such as 10.0.0.0/8")


def is_public(address: Address) -> bool:
    address = _unwrap(address)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return (
        address.is_global
        and not address.is_multicast
        and not any(address in network for network in _NOT_PUBLIC)
    )


def may_connect(rules: Iterable[Rule], host: str, address: Address, port: int) -> bool:
    """Whether a webhook for `host` may connect to `address`, one of those that it resolves to."""
    return is_public(address) or any(
        rule.port in (None, port)
        and (
            rule.host == host.rstrip(".")
            if isinstance(rule.host, str)
            else _unwrap(address) in rule.host
        )
        for rule in rules
    )


def refusal(url: URL) -> str:
    return (
        f"{url.raw_host} is a private address; to allow it, start the server with "
        f"--allow-host {host_and_port(url)}"
    )


def host_and_port(url: URL) -> str:
    return f"{url.host_subcomponent}:{url.port}"


def origin(url: URL) -> str:
    return f"{url.scheme}://{host_and_port(url)}"


def parse_url(field: str, text: str) -> URL:
    """Read a URL with the parser that will later connect to it."""
    try:
        url = URL(text)
        host = url.raw_host or ""
        is_host = _HOST_NAME.fullmatch(host) or _literal(host) is not None
        is_url = url.scheme in ("http", "https") and is_host and url.port
    except ValueError:
        is_url = False
    if not is_url or len(text) > MAX_URL or not text.isprintable() or " " in text:
        # In a malformed URL, anything before an @ may be part of a password.
        safe = f"***@{text.rpartition('@')[2]}" if "@" in text else text
        raise InvalidJob(
            f"{field} must be an http:// or https:// URL of at most {MAX_URL} characters, "
            f"not {shown(safe)}"
        )
    if ":" in (url.user or "") or not f"{url.user}{url.password}".isascii():
        raise InvalidJob(
            f"{field}: basic authentication needs ASCII, and no colon in the user name"
        )
    return url


def is_plainly_refused(rules: Iterable[Rule], url: URL) -> bool:
    """Whether delivery is sure to be refused, as far as can be told without a name look-up."""
    host = url.raw_host or ""
    if host.rstrip(".") == "localhost":
        addresses = [ip_address("127.0.0.1"), ip_address("::1")]
    elif (address := _literal(host)) is not None:
        addresses = [address]
    else:
        return False
    return not any(may_connect(rules, host, address, url.port or 0) for address in addresses)


def publish_rules(store: Store, hosts: Iterable[str]) -> None:
    """Keep the operator's list in the store, so that every worker judges alike."""
    text = " ".join(hosts)
    if store.settings().get(_SETTING, "") != text:
        update_setting(store, _SETTING, lambda _: text)


def published_rules(settings: dict[str, str]) -> list[Rule]:
    return [parse_rule(text) for text in settings.get(_SETTING, "").split()]


def _literal(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _unwrap(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return IPv4Address(int(address) & 0xFFFFFFFF)
        return address.ipv4_mapped or address
    return address
