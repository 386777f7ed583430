"""Who may call the API: whoever has the token, or with no token only this machine's programs."""

import hmac
import re
from functools import lru_cache
from ipaddress import IPv6Address, ip_address

from betimes.server.problems import Refusal

_FORWARDING = re.compile(
    rb"forwarded(-for)?|via|x-forwarded.*|x-original-.*|x-real-ip|.*client-ip|.*connecting-ip"
)
_HOST = re.compile(rb"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::\d+)?")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return address.is_loopback


def check_token(token: bytes, headers: dict[bytes, bytes]) -> None:
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), token):
        detail = "send the server's token as `Authorization: Bearer TOKEN`"
        raise Refusal(401, "unauthorized", detail, www_authenticate="Bearer")


def check_local(client: str, headers: dict[bytes, bytes]) -> None:
    host = headers.get(b"host", b"")
    if not is_loopback(client):
        reason = "it comes from another machine"
    elif not _is_loopback_host(host):
        # This is what stops a web page whose own name has been pointed at 127.0.0.1.
        reason = "its Host header is not localhost or a loopback address"
    elif any(map(_is_forwarding, headers)):
        reason = "it came through a proxy"
    elif _is_from_foreign_page(host, headers):
        reason = "a web page from another origin made it"
    else:
        return
    detail = f"a server with no token refuses this request, because {reason}; see --token"
    raise Refusal(403, "forbidden", detail)


@lru_cache(maxsize=64)
def _is_loopback_host(host: bytes) -> bool:
    match = _HOST.fullmatch(host)
    return match is not None and is_loopback((match[1] or match[2]).decode())


@lru_cache(maxsize=256)
def _is_forwarding(name: bytes) -> bool:
    return _FORWARDING.fullmatch(name) is not None


def _is_from_foreign_page(host: bytes, headers: dict[bytes, bytes]) -> bool:
    own = b"http://" + host
    return (
        headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        or headers.get(b"origin", own) != own
        or not (headers.get(b"referer", own) + b"/").startswith(own + b"/")
    )
