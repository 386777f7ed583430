"""The guard's judgement, as a pure function. Nothing here opens a socket."""

from ipaddress import ip_address

import pytest

from betimes import InvalidJob
from betimes.webhooks.addresses import may_connect, parse_rule, parse_url, rules_for
from betimes.webhooks.delivery import seconds_asked
from betimes.webhooks.hosts import Policy

PRIVATE = """
0.0.0.0 0.1.2.3 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254
100.64.0.1 192.0.0.192 192.0.2.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
:: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff0e::1 2001:db8::1 2001::1 ::10.0.0.1
::ffff:127.0.0.1 ::ffff:169.254.169.254 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
64:ff9b:1::1 2002:a00:1::
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_private_addresses_are_refused_whatever_name_leads_to_them(address):
    assert not may_connect([], "hooks.example", ip_address(address), 443)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"]
)
def test_public_addresses_are_allowed(address):
    assert may_connect([], "hooks.example", ip_address(address), 443)


@pytest.mark.parametrize(
    ("rule", "host", "address", "port", "allowed"),
    [
        ("Game.Internal", "game.internal.", "10.0.0.1", 80, True),
        ("game.internal", "sub.game.internal", "10.0.0.1", 80, False),
        ("game.internal:8000", "game.internal", "10.0.0.1", 8000, True),
        ("game.internal:80", "game.internal", "10.0.0.1", 8000, False),
        ("10.0.0.0/24", "any.example", "::ffff:10.0.0.9", 1, True),
        ("10.0.0.0/24", "any.example", "10.0.1.9", 1, False),
        ("127.0.0.1:8000", "localhost", "127.0.0.1", 8000, True),
        ("127.0.0.1:8000", "localhost", "127.0.0.1", 6379, False),
        ("127.0.0.1", "localhost", "::1", 80, False),
        ("[::1]:8000", "::1", "::1", 8000, True),
        ("::1", "::1", "::1", 9, True),
        ("::ffff:10.0.0.9", "a", "10.0.0.9", 9, True),
        ("fd00::/8", "a", "fd00::7", 9, True),
    ],
)
def test_a_rule_allows_just_what_it_names(rule, host, address, port, allowed):
    assert may_connect([parse_rule(rule)], host, ip_address(address), port) is allowed
    assert parse_rule(str(parse_rule(rule))) == parse_rule(rule)


@pytest.mark.parametrize(
    "rule", ["", "*", "*.a", "a:b", "a:99999", "10.0.0.0/99", "http://a", "u@a"]
)
def test_a_malformed_rule(rule):
    with pytest.raises(ValueError, match="is not HOST"):
        parse_rule(rule)


@pytest.mark.parametrize(
    "url",
    [
        *[
            "",
            "a.example",
            "//a.example",
            "ftp://a.example",
            "http://",
            "http://a:0",
            "http://[::1",
        ],
        *["http://a.example/\r\nX: y", "http://a b/", "http://a:99999", "http://a..b/"],
        "http://me:hunter2@a.example/" + "x" * 5000,
        *["http://me:hunter2/x@a.example", "me:hunter2@a.example", "http://me:hunter2€@a.example"],
        *["htp://a.example/hunter2", "http://a.example/?key=hunter2&a b", "a.example/@hunter2"],
    ],
)
def test_a_malformed_url(url):
    with pytest.raises(InvalidJob, match=r"^url") as raised:
        parse_url("url", url)
    assert "hunter2" not in str(raised.value)


def test_what_is_sure_to_be_refused_is_known_at_once():
    def refused(url, *rules):
        return Policy().refusal([parse_rule(rule) for rule in rules], parse_url("url", url))

    assert refused("http://localhost:8000") and refused("http://[::ffff:10.0.0.1]/")
    assert refused("http://public.example@10.0.0.1/")
    assert not refused("http://localhost:8000", "127.0.0.1:8000")
    assert not refused("https://bücher.example/")


@pytest.mark.parametrize(
    ("url", "carried"),
    [
        ("http://10.0.0.1:81/", "10.0.0.0/24"),
        ("http://a.internal/", "a.internal 10.0.0.0/24 [::1]:80"),
        ("https://8.8.8.8/", ""),
    ],
)
def test_a_job_carries_only_the_rules_that_could_apply_to_it(url, carried):
    rules = map(parse_rule, ["a.internal", "b.internal", "10.0.0.0/24", "[::1]:80"])
    assert [*map(str, rules_for(rules, parse_url("url", url)))] == carried.split()


@pytest.mark.parametrize(
    ("withdrawn", "address", "is_refused"),
    [
        ("A.example", "10.0.0.1", True),
        ("a.example:80", "8.8.8.8", True),
        ("a.example:81", "10.0.0.1", False),
        ("10.0.0.0/30", "::ffff:10.0.0.1", True),
        ("10.0.0.2", "10.0.0.1", False),
    ],
)
def test_a_withdrawal_beats_every_rule_that_allows(withdrawn, address, is_refused):
    allowed = (parse_rule("a.example"), parse_rule("10.0.0.1:80"))
    policy = Policy(allowed, (parse_rule(withdrawn),))
    reason = policy.refusal(allowed, parse_url("url", "http://a.example./"), [ip_address(address)])
    assert bool(reason) is is_refused


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        ("Thu, 01 Jan 1970 00:01:40 GMT", 90),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("9" * 500, 86_400),
        *[(nonsense, 0) for nonsense in ("", "-5", "soon", "nan")],
    ],
)
def test_retry_after(header, seconds):
    assert seconds_asked(header, now=10) == seconds
