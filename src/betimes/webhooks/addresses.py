"""Which addresses a webhook may reach: public ones, and those that the operator has named."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import quote

from yarl import URL

from betimes.model.errors import InvalidJob, shown

MAX_URL = 4096

Address = IPv4Address | IPv6Address

_TARGET = re.compile(r"[^/]*//[^/?#]*/?([^#]*)")
_UNSENDABLE = re.compile(r'[^\x00-\x7f]+|["<>]')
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

    def __str__(self) -> str:
        host = self.host
        if not isinstance(host, str) and host.num_addresses == 1:
            is_bracketed = host.version == 6 and self.port is not None
            host = f"[{host.network_address}]" if is_bracketed else str(host.network_address)
        return str(host) if self.port is None else f"{host}:{self.port}"

    def matches(self, host: str, address: Address | None, port: int) -> bool:
        """Whether it names `host` or `address`, which is one that the host resolves to."""
        if self.port not in (None, port):
            return False
        if isinstance(self.host, str):
            return self.host == host.rstrip(".")
        return address is not None and _unwrap(address) in self.host

    def covers(self, other: "Rule") -> bool:
        """Whether it matches all that `other` does."""
        if self.port not in (None, other.port):
            return False
        if isinstance(self.host, str) or isinstance(other.host, str):
            return self.host == other.host
        return other.host[0] in self.host and other.host[-1] in self.host


EVERYWHERE = (Rule(IPv4Network("0.0.0.0/0")), Rule(IPv6Network("::/0")))


def parse_rule(text: str) -> Rule:
    with suppress(ValueError):
        network = ip_network(text, strict=False)
        return Rule(ip_network(_unwrap(network[0])) if network.num_addresses == 1 else network)
    with suppress(ValueError):
        if not re.search(r"[/?#@\s]", text):
            url = URL(f"//{text}")
            host = url.raw_host or ""
            if (address := _literal(host)) is not None:
                return Rule(ip_network(_unwrap(address)), url.explicit_port)
            if _HOST_NAME.fullmatch(host):
                return Rule(host.rstrip("."), url.explicit_port)
    raise ValueError(f"{shown(text)} is not HOST, HOST:PORT or a range such as 10.0.0.0/8")


@lru_cache(maxsize=256)
def parse_rules(text: str | None) -> tuple[Rule, ...]:
    """Read rules as a job or a store keeps them."""
    return tuple(map(parse_rule, (text or "").split()))


def format_rules(rules: Iterable[Rule]) -> str:
    return " ".join(map(str, rules))


def rules_for(rules: Iterable[Rule], url: URL) -> list[Rule]:
    """Those of `rules` that could matter to a delivery to `url`."""
    host, port = url.raw_host or "", url.port or 0
    address = _literal(host)
    return [
        rule
        for rule in rules
        if rule.matches(host, address, port)
        # A name may lead into any range.
        or (address is None and not isinstance(rule.host, str) and rule.port in (None, port))
    ]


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
    return any(rule.matches(host, address, port) for rule in rules) or is_public(address)


def host_and_port(url: URL) -> str:
    return f"{url.host_subcomponent}:{url.port}"


def origin(url: URL) -> str:
    return f"{url.scheme}://{host_and_port(url)}"


def parse_url(field: str, text: str) -> URL:
    """Read a URL with the parser that will later connect to it."""
    try:
        url = _parse_url(text)
    except ValueError as fault:
        # The URL is not repeated: in a malformed one, any part may be a secret.
        raise InvalidJob(f"{field} must be an http:// or https:// URL, but {fault}") from None
    if ":" in (url.user or "") or not f"{url.user}{url.password}".isascii():
        raise InvalidJob(
            f"{field}: basic authentication needs ASCII, and no colon in the user name"
        )
    return url


@lru_cache(maxsize=256)
def as_written(text: str) -> URL:
    """A URL whose path and query will be sent unchanged, since a signature may cover them.

    Only the characters that a request's first line cannot hold are percent-encoded.
    """
    found = _TARGET.match(text)
    assert found is not None
    target = _UNSENDABLE.sub(lambda characters: quote(characters[0]), found[1])
    # The query goes in with the path, because yarl would drop a "?" that nothing follows.
    return URL(text).with_path(f"/{target}", encoded=True)


def plain_addresses(host: str) -> list[Address]:
    """Where a host leads, if that can be told without a name look-up."""
    names = ("127.0.0.1", "::1") if host.rstrip(".") == "localhost" else (host,)
    return [address for address in map(_literal, names) if address is not None]


def _parse_url(text: str) -> URL:
    if len(text) > MAX_URL:
        raise ValueError(f"it has {len(text):,} characters, and the limit is {MAX_URL:,}")
    if not text.isprintable() or " " in text:
        at = next(at for at, each in enumerate(text) if each == " " or not each.isprintable())
        raise ValueError(f"character {at + 1} is {shown(text[at])}, which must be percent-encoded")
    if not text.lower().startswith(("http://", "https://")):
        raise ValueError("it starts with neither")
    with suppress(ValueError):
        url = URL(text)
        host = url.raw_host or ""
        if (_HOST_NAME.fullmatch(host) or _literal(host) is not None) and url.port:
            return url
    hint = "; in a password, /, ? and # must be percent-encoded" if "@" in text else ""
    raise ValueError(f"its host or port is missing or malformed{hint}")


@lru_cache(maxsize=256)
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
