"""One real server. Each test has a site of its own on it."""

import csv
import io
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from tests.counter.support import FIREFOX, OWNER, Counter
from tests.support import eventually
from tests.support.site import Site

CUBOT = (
    "Mozilla/5.0 (Linux; Android 9; CUBOT X19) AppleWebKit/537.36 Chrome/96.0 Mobile Safari/537.36"
)
UC = "UCWEB/2.0 (Java; U; MIDP-2.0; Nokia203/20.37) U2/1.0.0 UCBrowser/8.7.0.218 U2/1.0.0 Mobile"
HEADLESS = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 HeadlessChrome/120.0 Safari/537.36"

_numbers = itertools.count()


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("counter")) as site:
        (counter := Counter(site)).serve("--trusted-proxy", "127.0.0.1,10.0.0.0/8")
        yield counter


@pytest.fixture
def name(counter):
    counter.run("add-site", name := f"site{next(_numbers)}.example")
    return name


def test_a_hit_is_an_uncached_pixel_and_shows_in_every_report(counter, name):
    headers = {"X-Forwarded-For": "8.8.8.8", "Accept-Language": "kk-KZ,ru;q=0.9"}
    query = {"path": "/a b?utm_campaign=x", "ref": "https://news.example/a", "screen": "390x844"}
    answer = counter.hit(f"WWW.{name}", headers, **query)
    assert (answer.status, answer.body[:6], answer.headers["set-cookie"]) == (200, b"GIF89a", None)
    assert "no-store" in answer.headers["cache-control"]
    counter.hit(name, headers, goal="signup")
    expected = {"page": "/a b", "referrer": "news.example", "campaign": "x", "country": "US"}
    expected |= {"screen": "390x844", "browser": "Firefox", "os": "Windows", "language": "kk"}
    assert {by: counter.report(by, name) for by in expected} == {
        by: {value: (1, 1)} for by, value in expected.items()
    }
    assert counter.rows("goal", name) == [
        {"value": "signup", "views": 1, "visitors": 1, "conversion": 1}
    ]


def test_clients_behind_a_trusted_proxy_are_told_apart_in_any_form(counter, name):
    forms = {
        "/v4": [
            "203.0.113.7",
            "::ffff:203.0.113.7",
            "203.0.113.7:555",
            "1.1.1.1, 203.0.113.7, 10.1.1.1",
        ],
        "/v6": ["2001:db8::1", "2001:DB8:0::0001", "[2001:db8::1]:443"],
        "/two": ["203.0.113.7", "203.0.113.8"],
    }
    for path, chains in forms.items():
        for chain in chains:
            counter.hit(name, {"X-Forwarded-For": chain}, path=path)
    assert counter.report("page", name) == {"/v4": (4, 1), "/v6": (3, 1), "/two": (2, 2)}


def test_click_ids_make_one_page_and_nothing_private_is_stored_even_in_the_spool(counter, name):
    def click(n):
        path = f"/offer;jsessionid=hunter2?fbclid={n}&utm_content={n}&email=hunter2#hunter2"
        query = {"path": path, "ref": f"https://me:hunter2@mail.example/hunter2?hunter2={n}"}
        return counter.hit(name, {"X-Forwarded-For": "198.51.100.77"}, **query).status

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(click, range(1000))) == {200}
    assert counter.report("page", name) == {"/offer": (1000, 1)}
    files = [path for path in counter.site.folder.iterdir() if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files if not path.name.endswith("-shm"))
    assert b"mail.example" in stored
    for secret in (b"hunter2", b"198.51.100.77", FIREFOX.encode()):
        assert secret not in stored


def test_bots_prefetches_and_spam_are_tallied_apart(counter, name):
    counter.run("change-site", name, "--block-referrer", "https://Spam.example/")
    for agent in (CUBOT, UC, HEADLESS, "Googlebot/2.1", "curl/8.0", ""):
        assert counter.hit(name, agent=agent).status == 200
    for header in ("Sec-Purpose", "Purpose"):
        counter.hit(name, {header: "prefetch"})
    (
        counter.hit(name, ref="http://deep.spam.example/x"),
        counter.hit(name, ref="http://nospam.example"),
    )
    counter.server.request("HEAD", f"/hit.gif?site={name}", headers={"User-Agent": FIREFOX})
    assert counter.total(name) == (3, 3)
    assert "4 from bots, 2 prefetched, 1 spam" in counter.run("report", name).stdout
    counter.run("change-site", name, "--block-referrer", "nospam.example")
    assert counter.report("referrer", name) == {"(none)": (2, 2), "(blocked)": (1, 1)}


def test_bad_hits_are_refused_and_odd_ones_harm_nothing(counter, name):
    get = counter.server.get
    assert [counter.hit(site).status for site in ("unknown.example", "", "\0'é" * 9)] == [
        404,
        400,
        404,
    ]
    assert counter.hit(name, path="x" * 9000).status == 414
    odd = f"/hit.gif?site={name}&path=%00%ff%0a&ref=http://[&screen=-1&goal=%20&&=&site=x"
    assert get(odd, headers={"User-Agent": FIREFOX, "X-Forwarded-For": "é,,"}).status == 200
    assert counter.report("page", name) == {"/\ufffd\ufffd\ufffd": (1, 1)}
    assert {get(path).status for path in ("/v1/jobs", "/openapi.json")} == {404}
    counter.run("remove-site", name, "--yes")
    eventually(lambda: counter.hit(name).status == 404)


def test_reports_are_private_until_the_site_is_made_public(counter, name):
    get, paths = (
        counter.server.get,
        [f"/sites/{name}{end}" for end in ("", "/day.json", "/page.csv")],
    )
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "betimes_counter=é"}):
        assert {get(p, headers=headers).status for p in [*paths, "/sites", "/sites/none"]} == {401}
    assert {get(path, headers=OWNER).status for path in [*paths, "/sites"]} == {200}
    assert get(f"/badge.svg?site={name}").status == 404 and name not in get("/").body.decode()
    counter.run("change-site", name, "--public")
    assert {get(path).status for path in paths} == {200} and get("/sites").status == 401
    for query, status in {
        "from=x": 400,
        "from=2031-01-01&to=2030-01-01": 400,
        "by=x": 404,
        "from=0001-01-01&to=9999-12-31": 200,
        "to=0001-01-01": 200,
    }.items():
        assert get(f"/sites/{name}?{query}").status == status


def test_the_catalogue_ranks_the_sites_that_opt_in_by_visitors(counter):
    for name, (views, visitors) in {"busy.example": (2, 2), "loyal.example": (5, 1)}.items():
        counter.run("add-site", name, "--listed", "--category", name[:4], "--description", "Words")
        for number in range(views):
            counter.hit(name, {"X-Forwarded-For": f"1.1.1.{number % visitors}"})
    counter.folded()

    def listed(path):
        return re.findall(r'"https://(\w+)\.example/"', counter.server.get(path).body.decode())

    eventually(lambda: listed("/") == ["busy", "loyal"])
    assert listed("/?category=loya") == ["loyal"]


def test_markup_and_formulas_stay_text(counter, name):
    markup = '<img src=x onerror="alert(1)">'
    counter.run("change-site", name, "--badge", "--description", markup, "--category", markup)
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "a;=1"]
    counter.hit(name, path=f"/{markup}?utm_campaign={markup}", ref=f"http://{markup}")
    for goal in [markup, *formulas]:
        counter.hit(name, goal=goal)
    counter.folded()
    page = counter.server.get(f"/sites/{name}", headers=OWNER).body.decode()
    assert "<img" not in page and page.count("&lt;img src=x") == 4
    badge = ElementTree.fromstring(counter.server.get(f"/badge.svg?site={name}").body)
    assert "".join(badge.itertext()).split() == ["views", "1"] and not badge.findall(".//{*}a")
    texts = [
        counter.server.get(f"/sites/{name}/goal.csv", headers=OWNER).body.decode("utf-8-sig"),
        counter.run("report", name, "--by", "goal", "--csv").stdout,
    ]
    for text, delimiter in itertools.product(texts, ",;"):
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
        assert len(rows) == 8 and not any(c[0] in "=+-@\t" for row in rows for c in row)
