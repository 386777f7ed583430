import gzip
import re
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from mmdb_writer import MMDBWriter
from netaddr import IPSet

from betimes.counter import addresses, logs
from betimes.counter.sites import Site
from tests.counter.support import FIREFOX, line
from tests.support import eventually
from tests.support.site import on_both_stores


@pytest.fixture
def write(site):
    def write(name, text):
        data = text if isinstance(text, bytes) else text.encode()
        (site.folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return site.folder / name

    return write


def test_each_line_gets_one_verdict_and_rejected_ones_are_numbered(counter, write):
    common = '198.51.100.1 - some one [10/Oct/2020:13:55:36 -0700] "GET /common HTTP/1.0" 200 -\n'
    lines = [
        line(
            "/a?password=hunter2&utm_campaign=spring+sale",
            referrer="https://www.Search.example/?q=x",
        ),
        line("/a", status=304, address="::ffff:203.0.113.7", referrer="https://example.com/b"),
        line(r"/caf\xc3\xa9", address="8.8.8.8", agent=FIREFOX + r" \"quoted\"").replace(
            "\n", ' "extra"\n'
        ),
        common,
        line(agent="Googlebot/2.1"),
        line(agent="-"),
        line("/logo.PNG?v=2"),
        line(status=404),
        line(status=301),
        line(method="POST"),
        line()[:-9] + line(),
        "\xff\x00 junk\n",
        line(when="31/Feb/2020:13:55:36 +0000"),
        line("/" + "x" * 100_000),
    ]
    result = counter.run("import", "example.com", write("a.log", "".join(lines)))
    assert result.stdout == (
        "14 lines: 4 counted, 2 bots, 1 assets, 3 unsuccessful, 4 rejected, 0 already imported\n"
    )
    # A slow run also prints its progress there.
    said = re.sub(r"(?m)^a\.log: \d+ lines, [\d,]+ a second\n", "", result.stderr)
    assert [each.split(":")[1] for each in said.splitlines()] == ["11", "12", "13", "14"]
    assert counter.report("page") == {"/a": (2, 1), "/café": (1, 1), "/common": (1, 1)}
    assert counter.report("referrer") == {"(none)": (3, 3), "search.example": (1, 1)}
    assert counter.report("campaign")["spring sale"] == counter.report("country")["US"] == (1, 1)
    assert counter.report("os") == {"Windows": (3, 2), "(none)": (1, 1)}


@on_both_stores
def test_a_log_gives_the_same_totals_twice_grown_cut_and_rotated(counter, write):
    lines = [line(f"/{n // 2 % 7}", f"10.0.0.{n // 2 % 100}") for n in range(logs.PART_LINES + 900)]
    whole = "".join(lines)
    mid_line = len("".join(lines[: logs.PART_LINES + 5])) + lines[0].index(' "-"')
    first = counter.load(write("1", whole[:3000]), write("2", whole[:mid_line]))
    assert (first["counted"], first["rejected"]) == (logs.PART_LINES + 5, 2)
    grown = counter.load(write("access.log", whole))
    assert (grown["counted"], grown["already_imported"]) == (895, logs.PART_LINES + 5)
    copies = [
        write("access.log.1.gz", whole),
        write("older copy", "".join(lines[:-7])),
        write("from windows", "\ufeff" + whole.replace("\n", "\r\n")),
        write("from an old mac", whole.replace("\n", "\r")),
        write("unended", whole.rstrip("\n")),
    ]
    again = counter.load(*copies, write("access.log", lines[-1] * 2), write("empty", ""))
    assert (again["counted"], again["rejected"]) == (2, 0)
    assert counter.total() == (len(lines) + 2, 100)


def test_two_logs_that_begin_alike_are_both_counted(counter, write):
    files = [write(name, line("/same") + line(f"/{name}") * 2) for name in "ab"]
    assert counter.load(*files, *files)["counted"] == 5


def test_an_import_that_is_killed_or_raced_counts_each_line_once(site, counter, write):
    count = 12 * logs.PART_LINES
    log = write("log", "".join(line(f"/{n % 50}", f"10.0.{n % 30}.1") for n in range(count)))
    command = (sys.executable, "-m", "betimes", "counter", "import", "example.com", log)
    victim = site.start(*command)
    eventually(lambda: counter.total()[0])
    victim.kill()
    assert counter.total()[0] < count
    rival = site.start(*command)
    counter.load(log)
    assert rival.process.wait() == 0 and counter.total() == (count, 30)


def test_a_damaged_or_foreign_file_is_named_and_what_came_before_is_kept(counter, write):
    broken = write("broken", gzip.compress(line("/b").encode() * 100)[:-20])
    result = counter.run("import", "example.com", write("a", line()), broken, status=1)
    assert f"cannot read {broken}" in result.stderr and counter.total() == (1, 1)
    assert (
        "no line is in"
        in counter.run("import", "example.com", write("c", "a,b\n"), status=1).stderr
    )
    assert "no site 'other.com'" in counter.run("import", "other.com", broken, status=1).stderr


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Helsinki", "2020-03-29", 23),
        ("Europe/Helsinki", "2020-10-25", 25),
        ("Asia/Tehran", "2024-01-10", 24),
        ("Asia/Kathmandu", "2024-01-10", 24),
    ],
)
def test_hours_add_up_to_the_day_whatever_the_servers_zone(
    counter, write, monkeypatch, zone, day, hours
):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Pacific/Chatham")
        time.tzset()
        start = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1)
        times = [start + timedelta(minutes=5 * n) for n in range(3 * 288)]
        counter.run("change-site", "example.com", "--timezone", zone)
        counter.load(write("log", "".join(line(when=f"{t:%d/%b/%Y:%T %z}") for t in times)))
    time.tzset()
    views = [views for hour, (views, _) in counter.report("hour").items() if hour.startswith(day)]
    assert views == [12] * hours and counter.report("day")[day] == (12 * hours, 1)


@pytest.mark.parametrize(
    "record", [{"country": {"iso_code": "KZ"}}, {"country_code": "kz"}, {"country": "KZ"}]
)
def test_countries_come_from_any_mmdb(tmp_path, record):
    writer, path = MMDBWriter(), str(tmp_path / "a.mmdb")
    writer.insert_network(IPSet(["10.0.0.0/8"]), record)
    writer.to_db_file(path)
    text = "".join(line(address=a) for a in ("::ffff:10.1.1.1", "8.8.8.8", "2001:db8::1", "host"))
    parsed = logs.parse(Site(), path, logs.Part("log", 1, b"", text, False))
    assert [hit[8] for hit in parsed.hits] == ["KZ", "(none)", "(none)", "(none)"]
    assert addresses.countries(None)("2001:4860:4860::8888") == "US"
