"""Seeded fuzzing of the project's own parsers.

Each test builds an input from values that it knows, or compares with another parser. It then
damages the input, which may be refused but must break no rule. To run for longer:

    FUZZ_SCALE=40 FUZZ_SEED=7 pytest tests/server/test_fuzz.py --timeout 0
"""

import asyncio
import json
import os
import re
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction
from random import Random
from urllib.parse import parse_qs, quote, quote_plus, urlencode
from zoneinfo import ZoneInfo

import msgspec
import pytest

from betimes import InvalidJob
from betimes.counter import hits, logs, sites
from betimes.counter.collector import Collector
from betimes.counter.jobs import FOLD, CounterJobs
from betimes.model.times import MAX_DELAY, duration, instant, parse_duration, parse_instant
from betimes.operations.requests import http_router
from betimes.server import Server
from betimes.server.query import parse_query
from tests.counter.support import FIREFOX

SCALE = float(os.environ.get("FUZZ_SCALE", 1))
SEED = os.environ.get("FUZZ_SEED", "1")

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NOW = 1_900_000_000_000_000
MICROSECOND = timedelta(microseconds=1)

LETTERS = "abcXYZ019 -_.~+%&=?#/;:@\"'\\[]{}<>,\u00e9\u044f\u4e2d\U0001f600"
SPLINTERS = [
    *LETTERS,
    *"\0\t\n\r\x1c\x7f\x85\u00a0\u0663\u00b2\u2028\ufeff",
    *"%00 %ff %ed%a0%80 %2 %0a \\x22 // :// [::1] xn-- .. e999 e-999 nan inf ms T Z 60 99".split(),  # noqa: SIM905
    "9" * 25,
    "a" * 400,
]


def cases(count):
    """A generator for each case, so that one which fails does not depend on the others."""
    return (Random(f"{SEED} {number}") for number in range(round(count * SCALE)))


def word(random, letters=LETTERS):
    return "".join(random.choices(letters, k=random.randint(1, 12)))


def damaged(random, text):
    for _ in range(random.choice([1, 1, 2, 5])):
        start = random.randint(0, len(text))
        end = start + random.choice([0, 0, 1, 1, 3, len(text)])
        text = text[:start] + random.choice(["", text[start:end] * 2, *SPLINTERS]) + text[end:]
    return text


def or_refusal(parse):
    try:
        return parse()
    except InvalidJob as error:
        # The message goes into a JSON answer and a log line.
        assert str(error).isprintable() and len(str(error)) < 1_000, ascii(error)
        return None


UNITS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": Fraction(1, 1_000)}


def a_duration(random):
    def number():
        whole, part = random.randrange(10 ** random.randint(1, 4)), random.randrange(1_000)
        return random.choice([f"{whole}", f"{whole}.{part:03}", f".{part}", f"{whole}."])

    sign = random.choice(["", "", "+", "-"])
    if random.random() < 0.3:
        return sign + number() + random.choice(["", "e2", "E-3"])
    units = random.sample(list(UNITS), random.randint(1, 6))
    return sign + random.choice(["", " "]).join(number() + unit for unit in units)


def exact_micros(text):
    """In exact arithmetic. It raises for text that no reader would take for a duration."""
    assert text.strip().isascii() and "_" not in text and "/" not in text
    *parts, rest = re.split(r"(ms|[wdhms])", text.strip())
    if not parts:
        return Fraction(rest) * 1_000_000
    assert not rest
    pairs = zip(parts[::2], parts[1::2], strict=True)
    total = sum(abs(Fraction(count)) * UNITS[unit] for count, unit in pairs)
    return total * (-1_000_000 if parts[0].startswith("-") else 1_000_000)


def test_durations_match_exact_arithmetic():
    def read(text):
        return or_refusal(lambda: duration("shift", parse_duration("shift", text), signed=True))

    for random in cases(3_000):
        text = a_duration(random)
        assert (read(text) is None) == (abs(exact_micros(text)) > MAX_DELAY), text
        for each in (text, damaged(random, text)):
            if (micros := read(each)) is not None:
                assert abs(micros - exact_micros(each)) <= 2, ascii(each)


def an_instant(random):
    micros = random.randrange(10**15, NOW + MAX_DELAY)
    micros -= micros % random.choice([1, 1_000, 1_000_000])
    if random.random() < 0.3:
        return f"{micros // 10**6}.{micros % 10**6:06}", micros
    zone = timezone(timedelta(minutes=random.choice([0, random.randint(-1_439, 1_439)])))
    text = (EPOCH + micros * MICROSECOND).astimezone(zone).isoformat(random.choice("Tt "))
    return random.choice([text, text.replace("+00:00", "Z"), text.replace("+", " ")]), micros


def by_the_library(text):
    if re.fullmatch(r"[-+\d.eE]+", text):
        return Fraction(text) * 1_000_000
    moment = datetime.fromisoformat(re.sub(r" (\d\d:?\d\d)$", r"+\1", text.upper()))
    return (moment - EPOCH) // MICROSECOND


def test_instants_match_the_standard_library():
    def read(text):
        return or_refusal(lambda: instant(parse_instant(text), NOW))

    for random in cases(3_000):
        text, micros = an_instant(random)
        assert read(text) == micros, text
        if (found := read(text := damaged(random, text))) is not None:
            assert abs(found - by_the_library(text)) <= 1, ascii(text)


def test_queries_match_the_standard_library():
    for random in cases(3_000):
        names = [word(random) for _ in range(3)]
        pairs = [(random.choice(names), word(random)) for _ in range(random.randint(0, 5))]
        query = urlencode(pairs, quote_via=random.choice([quote, quote_plus]))
        for text in (query, damaged(random, query)):
            try:
                lists = parse_qs(quote(text, "%&=+"), keep_blank_values=True, errors="strict")
                expected = {name: v[0] if len(v) == 1 else v for name, v in lists.items()}
            except UnicodeDecodeError:
                expected = None
            assert or_refusal(lambda text=text: parse_query(text.encode())) == expected, ascii(text)


async def short_form(server, query):
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": "/", "raw_path": b"/"}
    scope |= {"query_string": query.encode(), "client": ("127.0.0.1", 1)}
    await server(scope | {"headers": [(b"host", b"localhost")]}, None, send)
    return sent[0]["status"], json.loads(sent[1]["body"])


def test_the_short_form_stores_what_was_asked_or_nothing(still):
    @still.task
    def build(village: int, house: str, tags: list[str], speed: float = 1): ...

    server = Server(
        still,
        http_router(still.client, still.tasks.values(), forward="-"),
        None,
        lambda: None,
    )

    async def ask(random):
        payload = {"village": random.randint(-(10**9), 10**9), "house": word(random)}
        payload |= {"tags": [word(random) for _ in range(2)], "speed": random.random()}
        task, delay = random.choice(["build", "other"]), random.randrange(10**6)
        fields = {"operate": task, "delay": delay, "lane": word(random)}
        fields["key"] = f"{random.getrandbits(64)}{word(random)}"
        query = urlencode(fields | payload, doseq=True)
        if random.random() < 0.2:
            status, job = await short_form(server, query)
            assert status == 200, query
            if task == "other":
                payload |= {name: str(payload[name]) for name in ("village", "speed")}
            assert (job["task"], job["remaining"], job["payload"]) == (task, delay, payload), query
        else:
            status, job = await short_form(server, query := damaged(random, query) + "&")
            assert status in (200, 400, 409), (ascii(query), job)
        if status == 200:
            given = parse_qs(quote(query, "%&=+"), keep_blank_values=True)
            stored = still.jobs.get(job["id"])
            assert [stored.task] == given.pop("operate"), ascii(query)
            assert [stored.key] == given.pop("key", [None]), ascii(query)
            assert [stored.lane] == given.pop("lane", [None]), ascii(query)
            assert stored.payload.keys() == given.keys() - {"delay", "at"}, ascii(query)
            assert stored.payload == job["payload"]
        return status == 200

    async def main():
        accepted, pending = 0, list(cases(1_500))
        for start in range(0, len(pending), 250):
            accepted += sum(await asyncio.gather(*map(ask, pending[start : start + 250])))
        return accepted

    assert asyncio.run(main()) == still.jobs.count() > 0


def assert_fit_to_store(hit, source):
    """It must pass the fold's own decoder, and hold only short, printable text."""
    _, _, kind, _, _, page, referrer, campaign, *_ = msgspec.convert(hit, hits.Hit)
    assert all(value.isprintable() for value in hit[4:]), ascii(source)
    if kind in ("view", "goal"):
        assert all(hit[4:]) and (kind == "goal" or page.startswith("/")), ascii(source)
        assert len(page) <= hits.MAX_PATH and len(campaign) <= hits.MAX_LABEL, ascii(source)
        assert re.fullmatch(r"\(none\)|[a-z0-9_.-]{1,253}", referrer), ascii(source)


def a_visit(random):
    """An address and a referrer that each hold a secret, and what may be kept of them."""
    page, campaign = f"/{word(random)}/", f"c{word(random)}c"
    host = f"{word(random, 'abcxyz019')}.example"
    url = f"{quote(page)}?{urlencode({'token': 'SECRET', 'utm_campaign': campaign})}#SECRET"
    login, port = random.choice(["", "me:SECRET@"]), random.choice(["", ":8443"])
    rest = random.choice(["", "/SECRET", "?SECRET", "#SECRET"])
    referrer = f"https://{login}{random.choice(['', 'www.'])}{host.upper()}{port}{rest}"
    return url, referrer, (page, host, campaign)


def test_a_hit_keeps_what_it_should_and_nothing_spoils_its_group(still):
    engine = CounterJobs(still)
    with engine.database.write() as db:
        sites.add(db, "example.com")
    collector = Collector(engine, ["127.0.0.1"], None)

    def request(random):
        url, referrer, kept = a_visit(random)
        fields = {"path": url, "ref": referrer, "screen": "800x600"}
        headers = {"user-agent": FIREFOX, "accept-language": "de-AT", "x-forwarded-for": "::1"}
        if random.random() < 0.3:
            headers["referer"] = f"https://example.com{fields.pop('path')}"
        if random.random() < 0.7:
            kept, part = None, random.choice([fields, fields, headers])
            name = random.choice([*part, "goal"])
            part[name] = damaged(random, part.get(name, " "))
        query = urlencode(fields)
        if kept is None and random.random() < 0.3:
            query = damaged(random, query)
        scope = {"method": "GET", "client": ("127.0.0.1", 1)}
        scope["query_string"] = f"site=example.com&{query}".encode()
        scope["headers"] = [(name.encode(), text.encode()) for name, text in headers.items()]
        return scope, kept

    async def collect(scopes):
        return await asyncio.gather(*map(collector.collect, scopes))

    pending = list(cases(2_000))
    for start in range(0, len(pending), 200):
        requests = [request(random) for random in pending[start : start + 200]]
        assert set(asyncio.run(collect([scope for scope, _ in requests]))) <= {None}
        [job] = still.jobs.list(task=FOLD, state="scheduled")
        still.jobs.delete(job.id)
        for (scope, kept), hit in zip(requests, job.payload, strict=True):
            assert_fit_to_store(hit, scope)
            if kept:
                assert (*hit[5:8], hit[9], hit[12]) == (*kept, "800x600", "de"), scope


def a_log_line(random):
    url, referrer, kept = a_visit(random)
    zone = timezone(timedelta(minutes=15 * random.randint(-48, 56)))
    moment = datetime.fromtimestamp(random.randrange(10**9, 2 * 10**9), zone)
    method, status = random.choice(["GET", "GET", "POST"]), random.choice([200, 304, 302, 404])
    address, user = random.choice(["203.0.113.7", "2001:db8::1"]), random.choice(["-", "A B"])
    line = f'{address} - {user} [{moment:%d/%b/%Y:%H:%M:%S %z}] "{method} {url} HTTP/1.1" '
    line += f'{status} 5 "{referrer}" "{FIREFOX}"{random.choice(["", " 0.003"])}'
    return line, moment, kept if method == "GET" and status in (200, 304) else None


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns"])
def test_a_log_line_is_read_rightly_whatever_stands_beside_it(tmp_path, zone):
    site, path = sites.Site(id=1, name="example.com", timezone=zone), tmp_path / "access.log"
    for random in cases(20):
        known = [a_log_line(random) for _ in range(100)]
        spoilt = [re.sub("[\r\n]", "", damaged(random, line)) for line, *_ in known]
        lines = [
            line for (whole, *_), bad in zip(known, spoilt, strict=True) for line in (bad, whole)
        ]
        path.write_text(random.choice(["\n", "\r\n", "\r"]).join([*lines, ""]), "utf-8")
        [parsed] = [logs.parse(site, None, part) for part in logs.parts(str(path))]
        assert len(parsed.verdicts) == len(lines), ascii(spoilt)
        for line, hit in zip(lines, parsed.hits, strict=True):
            if hit is not None:
                assert_fit_to_store((*hit[:3], 0, *hit[4:]), line)
        read = zip(known, parsed.verdicts[1::2], parsed.hits[1::2], strict=True)
        for (line, moment, kept), verdict, hit in read:
            assert verdict == ("counted" if kept else "unsuccessful"), line
            if kept:
                local = moment.astimezone(ZoneInfo(zone)).replace(minute=0, fold=0)
                assert (hit[1], hit[4][:16]) == (f"{local:%F}", f"{local:%FT%H:%M}"), line
                assert hit[5:8] == kept, line
