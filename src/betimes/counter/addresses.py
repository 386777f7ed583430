"""A visitor's address: finding it behind proxies, and its country. It is never stored."""

import logging
import socket
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from typing import Any

import iptocc
import maxminddb

from betimes.counter.errors import CounterError
from betimes.counter.hits import NONE, label

log = logging.getLogger("betimes")

FORWARDING = (b"x-forwarded-for", b"x-real-ip", b"forwarded", b"via")

MAX_SUSPECTS = 100
CLIENTS_OF_A_PROXY = 10
"""A public address may be a visitor's own, so it is reported only after this many clients."""

_MAPPED = bytes(10) + b"\xff\xff"


def normalize(text: str) -> str | None:
    """An address in canonical form, with no port or brackets, and IPv4 not wrapped in IPv6."""
    text = text.strip()
    try:
        if text.count(":") < 2:
            return socket.inet_ntoa(socket.inet_pton(socket.AF_INET, text.partition(":")[0]))
        bare = text.removeprefix("[").partition("]")[0].partition("%")[0]
        packed = socket.inet_pton(socket.AF_INET6, bare)
    except (OSError, ValueError):
        return None
    if packed.startswith(_MAPPED):
        return socket.inet_ntoa(packed[12:])
    return socket.inet_ntop(socket.AF_INET6, packed)


_normalize_peer = lru_cache(maxsize=64)(normalize)


class Proxies:
    def __init__(self, trusted: Sequence[str]) -> None:
        self.undeclared: list[str] = []
        """Peers that look like proxies, and whose visitors therefore count as one."""
        self._suspects: dict[str, set[str]] = {}
        try:
            networks = [ip_network(normalize(each) or each, strict=False) for each in trusted]
        except ValueError as error:
            raise CounterError(f"--trusted-proxy: {error}") from None
        self._is_trusted = lru_cache(maxsize=4_096)(
            lambda address: any(ip_address(address) in network for network in networks)
        )
        self._may_be_trusted = _quick_test(networks)

    def client(self, peer: str, headers: Sequence[tuple[bytes, bytes]]) -> str:
        """Each proxy appends the address that it saw, so the last untrusted one is the client."""
        address = _normalize_peer(peer) or peer
        forwarded = [
            (name, value.decode("latin-1")) for name, value in headers if name in FORWARDING
        ]
        if not forwarded:
            return address
        if not self._is_trusted(address):
            self._suspect(address, " ".join(value[:50] for _, value in forwarded))
            return address
        chain = [value for name, value in forwarded if name == FORWARDING[0]]
        chain = chain or [value for name, value in forwarded if name == FORWARDING[1]]
        for hop in reversed(",".join(chain).split(",")):
            if (earlier := normalize(hop)) is None:
                break
            address = earlier
            if not self._may_be_trusted(address) or not self._is_trusted(address):
                break
        return address

    def _suspect(self, peer: str, client: str) -> None:
        if peer in self.undeclared or len(self.undeclared) >= MAX_SUSPECTS:
            return
        if len(self._suspects) >= MAX_SUSPECTS:
            del self._suspects[next(iter(self._suspects))]
        (clients := self._suspects.setdefault(peer, set())).add(client[:200])
        if len(clients) >= CLIENTS_OF_A_PROXY or not ip_address(peer).is_global:
            self.undeclared.append(peer)
            log.warning(
                "%s forwards hits, but is not a trusted proxy, so its visitors all have its "
                "address; if it is yours, add: --trusted-proxy %s",
                peer,
                peer,
            )


def _quick_test(networks: Sequence[Any]) -> Callable[[str], bool]:
    """Rules most IPv4 clients out by their first number, since parsing one is slow."""
    firsts = {
        str(first)
        for network in networks
        if network.version == 4
        for first in range(network[0].packed[0], network[-1].packed[0] + 1)
    }
    return lambda address: ":" in address or address.partition(".")[0] in firsts


@cache
def countries(mmdb: str | None) -> Callable[[str], str]:
    """From an address to its country's code: by a MaxMind database, or else by the built-in one."""
    if mmdb is None:
        return lambda address: iptocc.country_code(address) or NONE
    try:
        reader = maxminddb.open_database(mmdb)
    except (OSError, ValueError, maxminddb.InvalidDatabaseError) as error:
        raise CounterError(f"cannot read {mmdb} as an .mmdb file: {error}") from None

    def look_up(address: str) -> str:
        try:
            return _code(reader.get(address))
        except ValueError:
            # A host name, or IPv6 in a database of IPv4.
            return NONE

    return look_up


def _code(record: Any) -> str:
    """Vendors nest the code, or give it flat under one of two names."""
    if not isinstance(record, dict):
        return NONE
    country = record.get("country") or record.get("registered_country")
    code = country.get("iso_code") if isinstance(country, dict) else country
    code = record.get("country_code") or code
    return label(code).upper() if isinstance(code, str) and len(code) == 2 else NONE
